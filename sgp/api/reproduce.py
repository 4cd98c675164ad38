"""`sgp reproduce`: train and score every row of a results table, over several seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from sgp.api import config_merge
from sgp.api.config import SEARCH_PATH, Config, compose, flat
from sgp.api.evaluate import evaluate
from sgp.api.shared import import_modules, open_store
from sgp.api.train import train
from sgp.data.store import Store
from sgp.engine.run_evaluator import weights_digest
from sgp.engine.runs import RECORD, RUNS, Run, holds_work
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.evaluation.saved import load_evaluations
from sgp.files import digest_tensors
from sgp.models.base import Model
from sgp.reporting.results_table import write_summary
from sgp.settings import Seed, find_class, typed

log = logging.getLogger(__name__)

OWN_KEYS = ("rows", "seeds", "split", "report", "run_dir")
SET_BY_ROW = {"model": "rows=[...]", "seed": "seeds=[...]", "baseline": "sgp train"}
LOSS_WEIGHTS = ("entity_weight", "no_relation_weight")


@dataclass(frozen=True)
class ReproduceConfig:
    rows: list[str]
    seeds: Annotated[list[Seed], Field(min_length=1)]
    split: Literal["val", "test"]
    report: bool


@dataclass(frozen=True)
class WrittenTable:
    folder: Path
    text: str
    report: Path | None  # that of the last row


def reproduce(config: Config, overrides: Sequence[str]) -> WrittenTable | None:
    """Under torchrun, only process 0 has a result."""
    settings: ReproduceConfig = typed(ReproduceConfig, config, "")
    overrides = [each for each in overrides if config_merge.key_of(each) not in OWN_KEYS]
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
    recipes = {row: _for_row(row, overrides, config) for row in ("baseline", *settings.rows)}
    if unused := sorted(chosen - config_merge.chosen_keys([each for recipe in recipes.values() for each in recipe])):
        raise SgpError(f"{unused[0]} is a setting of none of these models: {', '.join(recipes)}")
    scored: dict[str, list[Path]] = {row: [] for row in recipes}
    for seed in dict.fromkeys(settings.seeds):
        baseline = out / "baseline" / f"seed-{seed}"
        for row, recipe in recipes.items():
            log.info("== %s, seed %d ==", row, seed)
            path, recipe = out / row / f"seed-{seed}", [*recipe, f"seed={seed}", "resume=true"]
            job = compose("train", recipe) | {"run_dir": str(path)}
            import_modules(job)
            if find_class(job["model"]["_target_"], Model, "model").builds_on != "backbone":
                job["baseline"] = str(baseline)
            finished = runtime.on_main(partial(_is_finished, path, job, store))
            if not finished:
                train(job, recipe)
            home = path if settings.split == "test" else path / f"eval-{settings.split}"
            if finished and runtime.on_main(partial(_is_scored, path, home)):
                log.info("Skipped: %s is finished", path)
            else:
                report = settings.report and seed == settings.seeds[0]
                _score(job, settings.split, home, None if path == baseline else baseline, report=report)
            scored[row].append(home)
    if not runtime.is_main:
        return None
    folder = out if settings.split == "test" else out / settings.split
    page = scored[[*recipes][-1]][0] / "report.html" if settings.report else None
    return WrittenTable(folder, write_summary(scored, folder), page)


def _for_row(row: str, overrides: Sequence[str], table: Config) -> list[str]:
    """The overrides for one row, without the model settings that its model lacks.

    A row is an experiment file or, if there is none or the table is an experiment itself, a model. Rows that are
    models take the table's loss weights, so that a difference between them is not one of losses.
    """
    folders = [each for each in overrides if config_merge.key_of(each) == SEARCH_PATH]
    is_model, is_experiment = (_composes([*folders, f"{group}={row}"]) for group in ("model", "experiment"))
    if is_experiment and not is_model and "experiment" in config_merge.chosen_keys(overrides):
        raise SgpError(f"the row {row} is an experiment, so it does not go with experiment=")
    as_experiment = is_experiment and "experiment" not in config_merge.chosen_keys(overrides)
    choice = f"{'experiment' if as_experiment else 'model'}={row}"
    known = dict(flat(compose("train", [*folders, choice])))
    weights = [
        f"loss.{key}={table['loss'][key]}"
        for key in LOSS_WEIGHTS
        if is_model and key in table["loss"] and f"loss.{key}" in known
    ]
    keys = (config_merge.key_of(override) for override in overrides)
    kept = (each for each, key in zip(overrides, keys, strict=True) if key in known or not key.startswith("model."))
    return [choice, *weights, *kept]


def _composes(overrides: Sequence[str]) -> bool:
    try:
        return bool(compose("train", overrides))
    except SgpError:
        return False


def _is_finished(path: Path, job: Config, store: Store) -> bool:
    """Refuses a run with other data or settings, whose metrics would pass for these."""
    if not (path / RECORD).exists() or not holds_work(path):
        return False
    trained, advice = Run.open(path), "choose another run_dir, or delete that run"
    if trained.record.store_fingerprint != store.fingerprint:
        raise SgpError(f"{path} was trained on other data than {store.path} holds: {advice}")
    before = dict(flat(trained.config()))
    has_detector = job["detector"]["source"] is not None  # then the backbone may be the detector's
    for key, value in config_merge.recipe(job).items():
        if before.get(key, value) != value and not (has_detector and key.startswith("backbone.")):
            raise SgpError(f"{path} was trained with {key}={before[key]}, not {value}: {advice}")
    if job["baseline"] and trained.checkpoint("best").exists():
        its, ours = (run.load_model() for run in (trained, Run.open(Path(job["baseline"]))))
        if its.baseline is None or digest_tensors(its.baseline.state_dict()) != digest_tensors(ours.state_dict()):
            raise SgpError(f"{path} was built on another baseline than {job['baseline']} now holds: {advice}")
    return bool(trained.record.finished)


def _is_scored(path: Path, home: Path) -> bool:
    """Whether `home` has the metrics of the run's present weights."""
    run, saved = Run.open(path), load_evaluations(home)
    weights = weights_digest(run.load_model(), run.record.store_fingerprint)
    return all(task in saved and saved[task].summary.source.weights == weights for task in run.tasks)


def _score(job: Config, split: str, home: Path, compare: Path | None, *, report: bool) -> None:
    config = config_merge.with_runtime_of(job, compose("eval", [f"split={split}", f"report={report}"]))
    evaluate(config | {"checkpoint": job["run_dir"], "compare": compare and str(compare), "run_dir": str(home)})
