"""`sgp train`: resolve the configuration, build the job with the parts that it stands on, and fit."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

import torch

from sgp.api import config_merge
from sgp.api.config import Config, flat
from sgp.api.shared import check_cache, import_modules, open_store
from sgp.data import cache, hub
from sgp.data.provenance import images_digest
from sgp.data.text.word_vectors import WordSettings
from sgp.errors import SgpError
from sgp.identity import identity
from sgp.models.backbones.backbone_settings import BackboneConfig, BackboneSettings
from sgp.models.detectors.proposals import DetectorSettings
from sgp.models.detectors.token_detector import Detector
from sgp.models.losses import Loss
from sgp.models.spec import ModelSpec
from sgp.runs.detectors import load_detector
from sgp.runs.run import RECORD, Run, is_run, known_runs, new_run_path
from sgp.runs.runtime import RUNTIME_SETTINGS, Runtime
from sgp.settings import Seed, call, checked, find_class, typed
from sgp.training.job import Job, check_settings, check_unused, fit
from sgp.training.logger import LoggerSettings
from sgp.training.trainer_settings import OptimizerSettings, TrainerSettings

log = logging.getLogger(__name__)


def train(config: Config, overrides: Sequence[str]) -> Run:
    """`config` was composed from `overrides`, which tell what the user chose from what is only a default."""
    import_modules(config)
    runtime, chosen = Runtime.configured(config["trainer"]), config_merge.chosen_keys(overrides)
    resume: bool = typed(bool, config["resume"], "resume")
    path = runtime.on_main(lambda: _run_path(config, resume))

    if resume and (run := _resumable(path, runtime)):
        return _resume(run, config, chosen)

    runtime.on_main(lambda: check_unused(path, resume))
    if config["init_from"] is not None:
        config = config_merge.fine_tuned(_open(config["init_from"]), config, overrides)
    return fit(_with_parts(_job(config, path), chosen, runtime), runtime)


def _resume(run: Run, config: Config, chosen: Collection[str]) -> Run:
    run = _with_local_copy(run, config, chosen)
    config = config_merge.resumed(run, config, chosen)
    job, runtime = _job(config, run.path), Runtime.configured(config["trainer"])
    check_cache(run, job.store)
    if runtime.precision == "auto" and run.record.bf16 is False:
        runtime = replace(runtime, bf16=False)
    return fit(replace(job, resumed=run), runtime)


def _with_local_copy(run: Run, config: Config, chosen: Collection[str]) -> Run:
    """Where a run brings the backbone, `backbone.source` can only say where a copy of it lies."""
    asked, backbone = config["backbone"].get("source"), run.record.model.feature_backbone
    is_copy = "backbone.source" in chosen and not (backbone and backbone.source in (asked, _absolute(asked)))
    return run.with_backbone(asked) if is_copy else run


def _job(config: Config, path: Path) -> Job:
    """The typed settings. Every key is checked here, before any work."""

    def section(name: str, *without: str) -> Config:
        return {key: value for key, value in config[name].items() if key not in ("_target_", *without)}

    model = ModelSpec(config["model"]["name"], config["model"]["_target_"], section("model", "name"))
    checked(model.model_class, model.settings, "model")
    loss = find_class(config["loss"]["_target_"], Loss, "loss")
    optimizer = find_class(config["optimizer"]["_target_"], torch.optim.Optimizer, "optimizer")
    uses_words: bool = typed(bool, config["words"]["use"], "words.use")
    paths = {key: _absolute(config["data"][key]) for key in ("store", "images", "cache")}
    return Job(
        model=model,
        words=typed(WordSettings, section("words", "use"), "words") if uses_words else None,
        boxes=typed(DetectorSettings, config["detector"], "detector"),
        loss=partial(loss, **checked(loss, section("loss"), "loss")),
        optimizer=OptimizerSettings(optimizer, section("optimizer")),
        trainer=call(TrainerSettings, settings=section("trainer", *RUNTIME_SETTINGS), key="trainer"),
        logger=typed(LoggerSettings, config["logger"], "logger"),
        seed=typed(Seed, config["seed"], "seed"),
        store=open_store(config["data"]),
        path=path,
        config=config | {"run_dir": str(path), "data": paths},
    )


def _with_parts(job: Job, chosen: Collection[str], runtime: Runtime) -> Job:
    """The job with its backbone or its baseline, its detector, and the run that it starts from."""
    config, builds_on = job.config, job.model.model_class.builds_on
    start = None if config["init_from"] is None else _open(config["init_from"])
    if builds_on == "backbone" and config["baseline"] is not None:
        raise SgpError(f"model={job.model.name} takes no baseline=; init_from=RUN starts from a trained one")
    if config["baseline"] is None:
        _check_early(job, runtime)

    if builds_on == "backbone":
        job = _with_backbone(_with_detector(job, runtime), start, chosen, runtime)
    elif config["baseline"] is not None:
        job = _with_detector(_with_baseline(job, _named_baseline(config, chosen)), runtime)
    elif builds_on == "baseline":
        job = _with_baseline(job, _default_part("baseline", job, chosen, runtime))
    else:
        job = _with_detector(job, runtime)
    is_for_default_baseline = (
        start and builds_on != "backbone" and not (start.record.model.baseline or config["baseline"])
    )
    return replace(job, init_from=None if is_for_default_baseline else start)


def _check_early(job: Job, runtime: Runtime) -> None:
    """Refuse a mistake before a default baseline or detector is trained for nothing."""
    has_pixels = job.config["backbone"]["name"] != "none"
    stand_in = BackboneSettings("tiny", "tiny", 1, 1, train=False) if has_pixels else None
    detector = job.model if job.boxes.source else None
    check_settings(replace(job, model=replace(job.model, backbone=stand_in, detector=detector)), runtime)


def _with_backbone(job: Job, start: Run | None, chosen: Collection[str], runtime: Runtime) -> Job:
    """Its detector's backbone, unless the user chose another."""
    asked, shared = job.config["backbone"], job.detector and job.detector.backbone.settings
    if asked["name"] == "none":
        return job
    if shared and ("backbone" not in chosen or asked["name"] == shared.name):
        described = {field.name: asdict(shared)[field.name] for field in fields(BackboneConfig)}
        _check_same_backbone(job.config, described, chosen, "the detector")
        return replace(job, model=replace(job.model, backbone=shared), config=job.config | {"backbone": described})
    backbone: BackboneSettings = runtime.on_main(call(BackboneConfig, settings=asked, key="backbone").resolve)
    earlier = start and start.record.model.feature_backbone
    if earlier and earlier.has_own_weights and not backbone.has_own_weights and earlier.source == backbone.source:
        backbone = replace(backbone, fine_tuned=True)
    return replace(job, model=replace(job.model, backbone=_in_precision(backbone, runtime)))


def _in_precision(backbone: BackboneSettings, runtime: Runtime) -> BackboneSettings:
    """With a note of the precision that this training runs it in, for evaluation and prediction to follow."""
    return replace(backbone, fp32=not runtime.uses_bf16(backbone))


def _with_detector(job: Job, runtime: Runtime) -> Job:
    if (source := job.boxes.source) is None:
        return job
    if job.model.is_detector:
        raise SgpError("model=detector takes no detector.source; init_from=RUN starts from a trained one")
    carried = job.baseline.load_model().detector if job.baseline else None
    if source == "auto" and carried:
        return job
    if source == "auto":
        source = str(_default_part("detector", job, (), runtime).path)
    detector = load_detector(
        replace(job.boxes, source=source), job.store.vocabulary, job.store.split("train").label_counts
    )
    if detector is None:
        raise SgpError(f"detector.source={source}: training takes a detector's run, or an open-vocabulary detector")
    if carried and _weights(carried) == _weights(detector):
        return job
    its_run = _open(source) if is_run(Path(source)) else None
    if its_run is None:
        backbone = detector.backbone.settings = _in_precision(detector.backbone.settings, runtime)
        detector.spec = replace(detector.spec, backbone=backbone)
    return replace(job, detector=detector, detector_run=its_run, model=replace(job.model, detector=detector.spec))


def _with_baseline(job: Job, baseline: Run) -> Job:
    taken = {"baseline": str(baseline.path), "backbone": baseline.config()["backbone"]}
    model = replace(job.model, baseline=baseline.record.model)
    return replace(job, baseline=baseline, model=model, config=job.config | taken)


def _default_part(model: str, job: Job, chosen: Collection[str], runtime: Runtime) -> Run:
    """The store's default baseline or detector. It is kept with the store's caches, and trained now if it is absent."""
    config = config_merge.for_default_part(model, job.config)
    sources = (config["init_from"], config["detector"]["source"])
    runs = [_open(path).record for path in sources if path is not None and Path(str(path), RECORD).exists()]
    made_from = job.store.fingerprint, config_merge.recipe(config), [(run.id, run.finished) for run in runs]
    path = job.store.cache / f"{model}-{identity(made_from, _pixel_inputs(job))}"

    def is_finished() -> bool:
        return (path / RECORD).exists() and bool(Run.open(path).record.finished)

    with ExitStack() as held:
        if not runtime.on_main(is_finished):  # jobs that start together train it once
            runtime.on_main(lambda: bool(held.enter_context(cache.lock(path))))
        if runtime.on_main(is_finished):
            log.info("Reusing the store's default %s, %s", model, path)
            return Run.open(path)
        key = "baseline=" if model == "baseline" else "detector.source="
        log.info("The store's default %s is trained first, in %s", model, path)
        log.info("It has its own settings. To change them, train model=%s and name that run in %s", model, key)
        part, resumed = _job(config, path), _resumable(path, runtime)
        return fit(replace(part, resumed=resumed) if resumed else _with_parts(part, chosen, runtime), runtime)


def _pixel_inputs(job: Job) -> list[str | None]:
    """What a default part depends on that its settings only name: the images, and the weights in a local folder."""
    backbone = job.config["backbone"]
    if backbone["name"] == "none":
        return []
    source = str(backbone.get("source"))
    weights = hub.weights_checksum(source, None) if Path(source).is_dir() else None
    return [weights, *(images_digest(job.store, split) for split in ("train", "val"))]


def _named_baseline(config: Config, chosen: Collection[str]) -> Run:
    baseline = _open(config["baseline"])
    path = baseline.path
    if baseline.record.model.is_detector:
        raise SgpError(f"baseline={path} is a detector: name it in detector.source=")
    if baseline.record.model.baseline:
        raise SgpError(f"baseline={path} is a run of {baseline.model_name}, which has a baseline itself: name that one")
    if "backbone" in chosen and config["backbone"]["name"] != baseline.backbone_name:
        raise SgpError(f"backbone={config['backbone']['name']}, but {path} was trained with {baseline.backbone_name}")
    _check_same_backbone(config, baseline.config()["backbone"], {*chosen} - {"backbone.source"}, str(path))
    if not baseline.record.finished:
        log.warning("The baseline %s has not finished training; its best checkpoint so far is used", path)
    return _with_local_copy(baseline, config, chosen)


def _check_same_backbone(config: Config, theirs: Config, chosen: Collection[str], owner: str) -> None:
    for key, value in flat({"backbone": theirs}):
        asked = dict(flat(config)).get(key)
        if key in chosen and asked != value and _absolute(asked) != value:
            raise SgpError(f"{key} cannot change here: {owner} was trained with {value}")


def _resumable(path: Path, runtime: Runtime) -> Run | None:
    return Run.open(path) if runtime.on_main((path / "last.pt").exists) else None


def _run_path(config: Config, resume: bool) -> Path:
    if config["run_dir"] is not None:
        return Path(str(config["run_dir"]))
    if not resume:
        return new_run_path(config["model"]["name"])
    if unfinished := [run.path for run in known_runs() if not run.record.finished]:
        return max(unfinished, key=lambda path: path.stat().st_mtime)
    raise SgpError("resume=true, but there is no unfinished run in runs/: set run_dir=RUN")


def _weights(detector: Detector) -> str:
    return identity(detector.state_dict())


def _absolute(path: object) -> str | None:
    return None if path is None else str(Path(str(path)).resolve())


def _open(path: object) -> Run:
    return Run.open(Path(str(path)))
