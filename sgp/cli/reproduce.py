"""`sgp reproduce`: train and score every row of the results table, over several seeds."""

import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Annotated, Literal

from hydra.core.hydra_config import HydraConfig
from pydantic import Field

from sgp.cli import config_merge
from sgp.cli import eval as evaluation
from sgp.cli.launch import Config, compose
from sgp.cli.shared import open_store
from sgp.cli.train import train_from
from sgp.data.loader import CPU
from sgp.data.store import Store
from sgp.engine.runs import RECORD, RUNS, Run
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.evaluation.saved import load_evaluations
from sgp.files import digest_tensors
from sgp.reporting.results_table import write_summary
from sgp.settings import Seed, typed

log = logging.getLogger(__name__)

OWN_KEYS = ("rows", "seeds", "split", "report", "run_dir")
SET_BY_ROW = {"model": "rows=[...]", "experiment": "rows=[...]", "seed": "seeds=[...]", "baseline": "sgp train"}


@dataclass(frozen=True)
class Settings:
    rows: list[str]
    seeds: Annotated[list[Seed], Field(min_length=1)]
    split: Literal["val", "test"]
    report: bool


def run(config: Config) -> None:
    settings: Settings = typed(Settings, config, "")
    overrides = [each for each in HydraConfig.get().overrides.task if config_merge.key_of(each) not in OWN_KEYS]
    chosen = config_merge.chosen_keys(overrides)
    if refused := sorted(chosen & SET_BY_ROW.keys()):
        raise SgpError(f"sgp reproduce sets {refused[0]}= itself: use {SET_BY_ROW[refused[0]]}")
    store, runtime = open_store(config["data"]), Runtime.configured(config["trainer"])
    store.split(settings.split)
    backbone = config["backbone"]["name"]
    if "backbone" not in chosen and store.images is None:
        log.info("%s has no images, so the backbone is none and the SGCls cells stay empty", store.path)
        backbone, overrides = "none", [*overrides, "backbone=none"]
    out = Path(str(config["run_dir"] or RUNS / "reproduce" / f"{store.path.stem}-{backbone}"))

    # Composed first, so that a mistyped row is refused before anything is trained.
    recipes = {row: _for_row(row, overrides) for row in ("baseline", *settings.rows)}
    if unused := sorted(chosen - config_merge.chosen_keys([each for recipe in recipes.values() for each in recipe])):
        raise SgpError(f"{unused[0]} is a setting of none of these models: {', '.join(recipes)}")
    scored: dict[str, list[Path]] = {row: [] for row in recipes}
    for seed in dict.fromkeys(settings.seeds):
        baseline = out / "baseline" / f"seed-{seed}"
        for row, recipe in recipes.items():
            log.info("== %s, seed %d ==", row, seed)
            path, recipe = out / row / f"seed-{seed}", [*recipe, f"seed={seed}", "resume=true"]
            refined = None if row == "baseline" else str(baseline)
            job = compose("train", recipe) | {"run_dir": str(path), "baseline": refined}
            finished = runtime.on_main(partial(_is_finished, path, job, store))
            if not finished:
                train_from(job, recipe)
            home = path if settings.split == "test" else path / f"eval-{settings.split}"
            if finished and runtime.on_main(partial(_is_scored, path, home)):
                log.info("Skipped: %s is finished", path)
            else:
                _score(job, settings.split, home, report=settings.report and seed == settings.seeds[0])
            scored[row].append(home)
    if runtime.is_main:
        folder = out if settings.split == "test" else out / settings.split
        print(write_summary(scored, folder))
        print(f"Wrote in {folder}: table.md, table.tex, table.json")
    if runtime.is_main and settings.report:
        print(f"Each row's first seed has a report, such as {scored[[*recipes][-1]][0] / 'report.html'}")


def _for_row(row: str, overrides: Sequence[str]) -> list[str]:
    """The overrides for one row, without the model settings that its model lacks."""
    known = dict(config_merge.flat(compose("train", [f"experiment={row}"])))
    keys = (config_merge.key_of(override) for override in overrides)
    kept = (each for each, key in zip(overrides, keys, strict=True) if key in known or not key.startswith("model."))
    return [f"experiment={row}", *kept]


def _is_finished(path: Path, job: Config, store: Store) -> bool:
    """Refuses a run with other data or settings, whose figures would pass for these."""
    if not (path / RECORD).exists():
        return False
    trained, advice = Run.open(path), "choose another run_dir, or delete that run"
    if trained.record.store_fingerprint != store.fingerprint:
        raise SgpError(f"{path} was trained on other data than {store.path} holds: {advice}")
    before = dict(config_merge.flat(trained.config()))
    for key, value in config_merge.recipe(job).items():
        if before.get(key, value) != value:
            raise SgpError(f"{path} was trained with {key}={before[key]}, not {value}: {advice}")
    if job["baseline"] and trained.checkpoint("best").exists():
        its, ours = (run.load_model(CPU) for run in (trained, Run.open(Path(job["baseline"]))))
        if its.baseline is None or digest_tensors(its.baseline.state_dict()) != digest_tensors(ours.state_dict()):
            raise SgpError(f"{path} was built on another baseline than {job['baseline']} now holds: {advice}")
    return bool(trained.record.finished)


def _is_scored(path: Path, home: Path) -> bool:
    records = load_evaluations(home)
    return all(task in records for task in Run.open(path).tasks)


def _score(job: Config, split: str, home: Path, *, report: bool) -> None:
    config = compose("eval", [f"split={split}", f"report={report}"])
    config |= {"checkpoint": job["run_dir"], "compare": job["baseline"], "run_dir": str(home)}
    with redirect_stdout(StringIO()):  # its tables are in `home`
        evaluation.run(config_merge.with_circumstances(config, job))
