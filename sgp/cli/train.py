"""`sgp train`: from the configuration to a typed job, finding or training the baseline on the way."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig

from sgp.cli import config_merge
from sgp.cli.launch import Config
from sgp.cli.shared import import_modules, open_store
from sgp.data.store import Store
from sgp.data.text.word_vectors import WordSettings
from sgp.engine.runs import RECORD, Run, known_runs, new_run_path, tasks_of
from sgp.engine.runtime import RUNTIME_KEYS, Runtime
from sgp.errors import SgpError
from sgp.files import digest
from sgp.models.backbones.backbone import BackboneSettings
from sgp.models.losses import Loss
from sgp.models.spec import ModelSpec, model_class
from sgp.settings import Seed, call, checked, typed
from sgp.training.job import Job, check_settings, check_unused, train
from sgp.training.logger import LoggerSettings
from sgp.training.trainer_settings import TrainerSettings

log = logging.getLogger(__name__)


def run(config: Config) -> None:
    finished = train_from(config, list(HydraConfig.get().overrides.task))
    record, monitor = finished.record, finished.config()["trainer"]["monitor"]
    log.info("Finished %s: val %s %.2f, in epoch %d", finished.path, monitor, record.val[monitor], record.best_epoch)


def train_from(config: Config, overrides: Sequence[str]) -> Run:
    """`config` was composed from `overrides`, which tell what the user chose from what is only a default."""
    import_modules(config)
    runtime, chosen = Runtime.configured(config["trainer"]), config_merge.chosen_keys(overrides)
    resume: bool = typed(bool, config["resume"], "resume")
    path = runtime.on_main(lambda: _run_path(config, resume))
    runtime.on_main(lambda: check_unused(path, resume))
    if resume and runtime.on_main((path / RECORD).exists):
        config = config_merge.resumed(Run.open(path), config, chosen)
        runtime = Runtime.configured(config["trainer"])
        if runtime.on_main((path / "last.pt").exists):
            return train(_job(config | {"resume": True}, path), runtime)
    elif resume and not chosen & {"model", "experiment", "baseline", "init_from", "data", "data.store"}:
        raise SgpError(f"{path} holds no run to resume. If it stopped before its first epoch, repeat its command")
    elif config["init_from"] is not None:
        config = config_merge.fine_tuned(_open(config["init_from"]), config, overrides)

    job = _job(config | {"resume": resume}, path)
    kind = model_class(job.blueprint.target)
    checked(kind, job.blueprint.settings, "model")
    if config["init_from"] is not None:
        start = _open(config["init_from"])
        if kind.builds_on == "backbone" or start.record.blueprint.baseline or config["baseline"] is not None:
            job = replace(job, init_from=start)  # otherwise it is for the default baseline alone
    if kind.builds_on == "backbone":
        if config["baseline"] is not None:
            raise SgpError(f"model={job.blueprint.name} takes no baseline=; init_from=RUN starts from a trained one")
        job = replace(job, blueprint=replace(job.blueprint, backbone=_backbone(config, runtime)))
    elif config["baseline"] is not None:
        job = _with_baseline(job, _named_baseline(config, chosen))
    elif kind.builds_on == "baseline":
        check_settings(job, tasks_of(config["backbone"]["name"]), runtime)  # before a baseline is trained for nothing
        job = _with_baseline(job, _default_baseline(job.store, config, runtime))
    return train(job, runtime)


def _job(config: Config, path: Path) -> Job:
    def without(section: str, *keys: str) -> Config:
        return {key: value for key, value in config[section].items() if key not in keys}

    uses_words: bool = typed(bool, config["words"]["use"], "words.use")
    return Job(
        blueprint=ModelSpec(config["model"]["name"], config["model"]["_target_"], without("model", "name", "_target_")),
        words=typed(WordSettings, without("words", "use"), "words") if uses_words else None,
        loss=typed(Loss, config["loss"], "loss"),
        trainer=call(TrainerSettings, settings=without("trainer", *RUNTIME_KEYS), key="trainer"),
        logger=typed(LoggerSettings, config["logger"], "logger"),
        seed=typed(Seed, config["seed"], "seed"),
        store=open_store(config["data"]),
        path=path,
        resume=config["resume"],
        config=config
        | {"run_dir": str(path), "data": {key: _absolute(config["data"][key]) for key in ("store", "images", "cache")}},
    )


def _with_baseline(job: Job, baseline: Run) -> Job:
    taken = {"baseline": str(baseline.path), "backbone": baseline.config()["backbone"]}
    return replace(job, baseline=baseline, config=job.config | taken)


def _default_baseline(store: Store, config: Config, runtime: Runtime) -> Run:
    """The one for this store and backbone, which is kept with the store's caches; trained now if it is not there."""
    wanted = config_merge.for_default_baseline(config)
    start = None if config["init_from"] is None else _open(config["init_from"]).record.id
    path = (
        store.cache
        / f"baseline-{config['backbone']['name']}-{digest(store.fingerprint, config_merge.recipe(wanted), start)}"
    )

    with ExitStack() as held:  # jobs that start together train it once
        runtime.on_main(lambda: bool(held.enter_context(FileLock(f"{path}.lock"))))
        if runtime.on_main(lambda: (path / RECORD).exists() and Run.open(path).record.finished):
            log.info("Reusing the store's default baseline, %s", path)
            return Run.open(path)
        log.info("No baseline= was given, so the store's default baseline is trained first, in %s", path)
        log.info("It has its own settings. To change them, train model=baseline and name that run in baseline=")
        settled = [f"{key}=" for key in ("model", "backbone", *config_merge.RUNTIME_KEYS_)]
        return train_from(wanted | {"run_dir": str(path)}, settled)


def _named_baseline(config: Config, chosen: Collection[str]) -> Run:
    baseline = _open(config["baseline"])
    path = baseline.path
    if baseline.record.blueprint.baseline:
        raise SgpError(f"baseline={path} is a run of {baseline.model_name}, which has a baseline itself: name that one")
    if "backbone" in chosen and config["backbone"]["name"] != baseline.backbone_name:
        raise SgpError(f"backbone={config['backbone']['name']}, but {path} was trained with {baseline.backbone_name}")
    for key, value in config_merge.flat({"backbone": baseline.config()["backbone"]}):
        if key in chosen and dict(config_merge.flat(config))[key] != value:
            raise SgpError(f"{key} cannot change here: {path} was trained with {value}")
    if not baseline.record.finished:
        log.warning("The baseline %s has not finished training; its best checkpoint so far is used", path)
    return baseline


def _backbone(config: Config, runtime: Runtime) -> BackboneSettings | None:
    if config["backbone"]["name"] == "none":
        return None
    settings: BackboneSettings = typed(BackboneSettings, config["backbone"], "backbone")
    return runtime.on_main(settings.pinned)


def _run_path(config: Config, resume: bool) -> Path:
    if config["run_dir"] is not None:
        return Path(str(config["run_dir"]))
    if not resume:
        return new_run_path(config["model"]["name"])
    if unfinished := [run.path for run in known_runs() if not run.record.finished]:
        return max(unfinished, key=lambda path: path.stat().st_mtime)
    raise SgpError("resume=true, but there is no unfinished run in runs/: set run_dir=RUN")


def _absolute(path: object) -> str | None:
    return None if path is None else str(Path(str(path)).resolve())


def _open(path: object) -> Run:
    return Run.open(Path(str(path)))  # Hydra reads a name such as 2026 as a number
