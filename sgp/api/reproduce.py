"""`sgp reproduce`: train and score every row of a results table, over several seeds."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sgp.api import config_merge
from sgp.api.config import Config, compose, flat, merged, quoted
from sgp.api.plan import model_class, new_job
from sgp.api.recipes import experiment_of
from sgp.api.shared import import_modules, open_store
from sgp.api.table_rows import existing_rows, is_path, named_rows
from sgp.api.table_scoring import TableScorer
from sgp.api.train import resume_run
from sgp.errors import SgpError
from sgp.evaluation.saved import Protocol
from sgp.files import read_json
from sgp.graph import Task
from sgp.identity import identity
from sgp.reporting.results_rows import row_key, split_row
from sgp.reporting.results_table import FILES, check_metrics, summary_folder, write_summary
from sgp.runs.run import RECORD, RUNS, Run, holds_work
from sgp.runs.runtime import Runtime
from sgp.settings import Debias, Seed, typed
from sgp.training.job import Job, fit

log = logging.getLogger(__name__)

OWN_KEYS = ("rows", "reference", "seeds", "split", "report", "run_dir", "metrics", "task", "debias")
SET_BY_ROW = {"model": "rows=[...]", "seed": "seeds=[...]", "baseline": "sgp train"}
AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [] if value is None else [value])


@dataclass(frozen=True)
class ReproduceConfig:
    rows: list[str]
    reference: str | None
    seeds: Annotated[list[Seed], Field(min_length=1)]
    split: Literal["val", "test"]
    report: bool
    metrics: Annotated[list[str], AS_LIST]
    task: Annotated[list[Task], AS_LIST]
    debias: Annotated[list[Debias], Field(min_length=1), AS_LIST]


@dataclass(frozen=True)
class WrittenTable:
    folder: Path
    text: str


def reproduce(config: Config, overrides: Sequence[str]) -> WrittenTable | None:
    """Under torchrun, only process 0 has a result."""
    settings: ReproduceConfig = typed(ReproduceConfig, config, "")
    overrides = [each for each in overrides if config_merge.key_of(each) not in OWN_KEYS]
    chosen = config_merge.chosen_keys(overrides)
    if refused := sorted(chosen & SET_BY_ROW.keys()):
        raise SgpError(f"sgp reproduce sets {refused[0]}= itself: use {SET_BY_ROW[refused[0]]}")
    import_modules(config)
    store, runtime = open_store(config["data"]), Runtime.configured(config["trainer"])
    store.split(settings.split)
    backbone = config["backbone"]["name"]
    if "backbone" not in chosen and store.images is None:
        log.info("%s has no images, so the backbone is none and the SGCls cells stay empty", store.path)
        backbone, overrides = "none", [*overrides, "backbone=none"]
    experiment = [each.partition("=")[2] for each in experiment_of(overrides)]
    out = Path(str(config["run_dir"] or RUNS / "reproduce" / "-".join([store.path.stem, backbone, *experiment])))
    folder = out if settings.split == "test" else out / settings.split
    check_metrics(settings.metrics, settings.task or list(Task), store.origin.source)
    runtime.on_main(lambda: summary_folder(folder).check(FILES))

    if config["logger"]["group"] is None:
        group = f"{out.name}-{identity(str(out.resolve()))[:8]}"
        config, overrides = merged(config, {"logger.group": group}), [*overrides, quoted(f"logger.group={group}")]

    # Composed first, so that a mistyped row is refused before anything is trained.
    names = named_rows(settings.rows)
    models = [row for row in names if not is_path(row)]
    existing = existing_rows({row: name for row, name in names.items() if is_path(row)})
    recipes = {row: _for_row(row, overrides, config) for row in ("baseline", *models)}
    names = {row: names.get(row) or row for row in recipes} if models or not existing else {}
    existing = {f"{name} (existing)" if name in names.values() else name: paths for name, paths in existing.items()}
    reference = _reference(settings.reference, names, existing)
    if unused := sorted(chosen - config_merge.chosen_keys([each for recipe in recipes.values() for each in recipe])):
        raise SgpError(f"{unused[0]} is a setting of none of these models: {', '.join(recipes)}")
    debias = list(dict.fromkeys(settings.debias))
    scorer = TableScorer(config, store, Protocol.of(store, settings.split), settings.task, debias, settings.report)

    given: dict[str, list[Path]] = {}
    for name, paths in existing.items():
        given |= scorer.score_existing(name, paths, out)
    trained = _train_rows(recipes, names, settings.seeds, scorer, runtime, out) if names else {}
    if not runtime.is_main:
        return None
    rows = trained | given
    folder = _table_folder(folder, rows)
    reference = reference and next(key for key in (row_key(reference, debias[0]), reference) if key in rows)
    text = write_summary(rows, folder, metrics=settings.metrics, tasks=settings.task, reference=reference)
    return WrittenTable(folder, text)


def _reference(asked: str | None, names: Mapping[str, str], existing: Mapping[str, Sequence[Path]]) -> str | None:
    """The name of the row that `reference=` gives by its name, its text or its path."""
    known = {str(path): name for name, paths in existing.items() for path in paths} | dict(names)
    choices = [*names.values(), *existing]
    if asked is None or asked in choices:
        return asked
    if (found := known.get(asked) or known.get(str(Path(asked).expanduser()))) is None:
        raise SgpError(f"reference={asked} is not a row; the rows are: {'; '.join(choices)}")
    return found


def _table_folder(folder: Path, rows: Collection[str]) -> Path:
    """A table replaces an earlier one only if it has all of that one's rows. Otherwise it gets a folder of its own."""
    earlier = read_json(folder / "table.json")["models"] if (folder / "table.json").is_file() else {}
    return folder if set(earlier) <= set(rows) else folder / f"table-{identity(sorted(rows))[:8]}"


def _train_rows(
    recipes: Mapping[str, Sequence[str]],
    names: Mapping[str, str],
    seeds: Sequence[int],
    scorer: TableScorer,
    runtime: Runtime,
    out: Path,
) -> dict[str, list[Path]]:
    """Train and score what is not finished. Returns each row's evaluation directories, one a seed."""
    scored: dict[str, list[Path]] = defaultdict(list)
    for seed in dict.fromkeys(seeds):
        baseline = out / "baseline" / f"seed-{seed}"
        for row, shared in recipes.items():
            log.info("== %s, seed %d ==", row, seed)
            path = out / re.sub(r"[^\w.=-]", "_", row) / f"seed-{seed}"
            finished = _train_row([*shared, f"seed={seed}"], path, baseline, runtime)
            keys: Config = {} if path == baseline else {"compare": str(baseline)}
            keys |= {} if seed == seeds[0] else {"report": False}
            for debias in scorer.debias:
                home = scorer.home(path, debias)
                if finished and runtime.on_main(partial(scorer.is_scored, path, debias)):
                    log.info("Skipped: %s is finished", home)
                else:
                    scorer.score_run(path, debias, home, keys)
                scored[row_key(names[row], debias)].append(home)
    return scored


def _for_row(row: str, overrides: Sequence[str], table: Config) -> list[str]:
    """The overrides for one row, without the model settings that its model lacks.

    A row is a model or, unless the table is an experiment itself, an experiment file. Rows that are models take the
    table's loss weights, so that a difference between them is not one of losses. A row's own overrides come last.
    """
    row, own = split_row(row)
    if shared := [each for each in own if _is_shared(config_merge.key_of(each))]:
        raise SgpError(f"rows: {shared[0]} cannot be set for one row")
    folders = config_merge.config_folders(overrides)
    is_model = _composes([*folders, f"model={row}"]) or not _composes([*folders, f"experiment={row}"])
    if not is_model and "experiment" in config_merge.chosen_keys(overrides):
        raise SgpError(f"the row {row} is an experiment, so it does not go with experiment=")
    choice = f"{'model' if is_model else 'experiment'}={row}"
    known = dict(flat(compose("train", [*folders, choice])))
    weights = [
        quoted(f"loss.{key}={table['loss'][key]}")
        for key in config_merge.LOSS_WEIGHTS
        if is_model and key in table["loss"] and f"loss.{key}" in known
    ]
    keys = (config_merge.key_of(override) for override in overrides)
    kept = (each for each, key in zip(overrides, keys, strict=True) if key in known or not key.startswith("model."))
    recipe = [choice, *weights, *kept, *map(quoted, own)]
    if own:
        compose("train", recipe)  # refuses a mistyped key
    return recipe


def _is_shared(key: str) -> bool:
    return key in SET_BY_ROW or config_merge.under(key, (*OWN_KEYS, "data", "experiment"))


def _composes(overrides: Sequence[str]) -> bool:
    try:
        return bool(compose("train", overrides))
    except SgpError:
        return False


def _train_row(overrides: Sequence[str], path: Path, baseline: Path, runtime: Runtime) -> bool:
    """Train what is left of a row's run. Returns whether it was finished already."""
    config = compose("train", overrides)
    import_modules(config)
    if getattr(model_class(config), "builds_on", "backbone") != "backbone":  # it refines the table's baseline as it is
        overrides = [each for each in overrides if config_merge.key_of(each) != "backbone.train"]
        config["baseline"] = str(baseline)
    job = new_job(config, overrides, path, runtime)
    if not runtime.on_main(lambda: (path / RECORD).exists() and holds_work(path)):
        fit(job, runtime)
        return False
    _check_same(run := Run.open(path), job)
    if not run.record.finished:
        resume_run(run, config, overrides)
    return bool(run.record.finished)


def _check_same(run: Run, job: Job) -> None:
    """Refuse a run that depends on anything else than the job does, since its metrics would pass for the job's."""
    advice, before = "choose another run_dir, or delete that run", dict(flat(run.config()))
    theirs, ours = run.record.depends_on, job.record.depends_on
    if run.record.store_fingerprint != job.store.fingerprint:
        raise SgpError(f"{run.path} was trained on other data than {job.store.path} holds: {advice}")
    recipe = config_merge.recipe(job.config)
    if "init_from" not in theirs.keys() & ours.keys():  # else its weights are compared, wherever they lie
        recipe["init_from"] = job.config["init_from"]
    for key, value in recipe.items():
        if before.get(key, value) != value:
            raise SgpError(f"{run.path} was trained with {key}={before[key]}, not {value}: {advice}")
    if changed := [name for name in theirs if theirs[name] != ours.get(name)]:
        raise SgpError(f"the {changed[0]} of {run.path} has changed since it was trained: {advice}")
