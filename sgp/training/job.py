"""One training job, from a store to a finished run directory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sgp.data.loader import Loader
from sgp.data.provenance import image_keys, leak_warnings
from sgp.data.store import Store
from sgp.data.text.word_vectors import WordSettings, word_vectors
from sgp.errors import SgpError
from sgp.graph import Task
from sgp.models.base import Model
from sgp.models.detectors.matcher import with_true_relations
from sgp.models.detectors.proposals import DetectorSettings
from sgp.models.detectors.token_detector import Detector
from sgp.models.losses import ClassCounts, Loss
from sgp.models.spec import ModelSpec
from sgp.runs.detectors import BoxFinder
from sgp.runs.features import SplitInputs, check_vocabulary
from sgp.runs.run import CONFIG, FILES, LOG, OWL_VIT, RECORD, Run, RunRecord, holds_work, run_folder
from sgp.runs.runtime import Runtime
from sgp.training.logger import Logger, LoggerSettings, TrainingLog
from sgp.training.loop import Trainer
from sgp.training.trainer_settings import OptimizerSettings, TrainerSettings
from sgp.training.transfer import transfer
from sgp.training.validation import Validation, check_monitor

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    store: Store
    path: Path
    model: ModelSpec  # without its word width, which follows from `words`
    baseline: Run | None = None
    detector: Detector | None = None
    detector_run: Run | None = None  # where it comes from, unless it is pretrained
    init_from: Run | None = None
    resumed: Run | None = None  # the run in `path`, if it goes on from its last checkpoint
    words: WordSettings | None
    boxes: DetectorSettings
    loss: Callable[[ClassCounts], Loss]
    optimizer: OptimizerSettings
    trainer: TrainerSettings
    logger: LoggerSettings
    seed: int
    config: dict[str, Any]  # what all of this was made from, to be kept with the run


def fit(job: Job, runtime: Runtime) -> Run:
    train_graphs, _ = job.store.split("train"), job.store.split("val")
    with _claim(job, runtime):
        run, model = _reopen(job, job.resumed) if job.resumed else _begin(job, runtime)
        runtime.place(model).criterion = job.loss(ClassCounts.of(train_graphs, runtime.device))
        check_settings(replace(job, model=run.record.model), runtime)
        log.info("Training %s (backbone %s) on %s, in %s", run.model_name, run.backbone_name, runtime.device, run.path)
        loaders, validation = _data(job, run, model, runtime)

        run = replace(run, record=replace(run.record, bf16=runtime.bf16))
        run = runtime.on_main(lambda: _with_image_keys(job, run).write(job.config))
        names = {"group": run.group, "run_id": run.record.id}
        with Logger.start(
            job.logger, run.path, job="train", config=job.config, active=runtime.is_main, **names
        ) as logger:
            lines = TrainingLog(run.path / LOG if runtime.is_main else None, logger)
            torch.manual_seed(job.seed * runtime.processes + runtime.rank)  # dropout differs between the processes
            progress = Trainer(
                model, loaders, validation, job.optimizer, job.trainer, job.seed, runtime, run, lines
            ).fit()
            parameters = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
            outcome = {"best_epoch": progress.best_epoch, "val": progress.best, "training_seconds": progress.seconds}
            run = runtime.on_main(lambda: run.finish(**outcome, parameters=parameters))
            logger.summary({f"best/val/{name}": value for name, value in progress.best.items()})
            logger.model(run.group, [run.checkpoint("best"), run.path / RECORD, run.path / CONFIG])
    return run


def _data(job: Job, run: Run, model: Model, runtime: Runtime) -> tuple[list[Loader], Validation]:
    """What each epoch trains on: annotated boxes and, for a model with a detector, detected ones too."""
    store, finder = job.store, BoxFinder(model, DetectorSettings(), runtime, run.record)

    def loader(split: str, detected: bool) -> Loader:
        boxes = with_true_relations(finder.in_split(store, split), store.split(split)) if detected else None
        return SplitInputs(store, split, runtime, boxes).loader(model)

    frozen_loader, is_detector = cache(loader), isinstance(model, Detector)

    def val_loader(task: Task) -> Loader:
        """A detector's own boxes change as it trains."""
        return (loader if is_detector else frozen_loader)("val", task == Task.SGDET)

    for task in model.tasks[: 1 if is_detector else None]:
        val_loader(task)  # a cache that cannot be built stops the job before it writes anything
    kinds = (False, True) if model.detector and not is_detector and job.trainer.detected_boxes else (False,)
    loaders = [loader("train", detected) for detected in kinds if model.trainable]
    if job.trainer.padded and any(each.files or each.cached.maps is not None for each in loaders):
        raise SgpError("trainer.fixed_shapes, cuda_graphs and compile need cached features: raise trainer.cache_gb")
    size = max(
        job.trainer.batch_size, 0 if model.backbone and model.backbone.trainable else runtime.extraction_batch * 4
    )
    return loaders, Validation(model, val_loader, store, job.trainer.monitor, size, runtime)


def _begin(job: Job, runtime: Runtime) -> tuple[Run, Model]:
    """A new model with its baseline, detector, priors and word vectors in place. Nothing is written yet."""
    store, settings = job.store, job.words
    baseline = job.baseline.load_model() if job.baseline else None
    for part in filter(None, (baseline, job.detector)):
        check_vocabulary(part, store)
    words = runtime.on_main(lambda: word_vectors(store, settings)) if settings else None
    spec = replace(job.model, word_width=words.labels.shape[1] if words else 0)
    torch.manual_seed(job.seed)
    model = spec.build(store.vocabulary)
    for ours, trained in (model.baseline, baseline), (model.own_detector, job.detector):
        if ours is not None and trained is not None:
            ours.load_state_dict(trained.state_dict())
    model.prepare(store.split("train"), words)
    if job.init_from:
        log.info("Starting from %s", job.init_from.path)
        old, was = job.init_from.load_model(), job.init_from.record
        transfer(_counterpart(old, model), model)
        learned_anew = (
            settings and not settings.file and store.has_captions and was.store_fingerprint != store.fingerprint
        )
        if words and was.word_source and (learned_anew or was.word_source != words.source):
            log.warning("The word vectors are not that run's, so the weights that read them must adapt")
    record = RunRecord(
        spec, store.vocabulary, str(store.path.resolve()), store.fingerprint, words.source if words else None
    )
    boxes = job.boxes.with_defaults(job.baseline.record.detector) if job.baseline else job.boxes
    boxes = replace(boxes, source=OWL_VIT, revision=None)
    return Run(job.path, replace(record, detector=boxes, label_counts=store.split("train").label_counts)), model


def _with_image_keys(job: Job, run: Run) -> Run:
    """The run with the keys of all images that it or its parts were trained on. A val image among them is a leak."""
    pixels = run.record.model.feature_backbone is not None
    own = image_keys(job.store, "train", pixels=pixels).ravel()
    if job.resumed:
        earlier = [replace(job.resumed, which="last").trained_on()]
        if pixels and "trained_on" in job.resumed.read("last") and not np.isin(own, earlier).all():
            log.warning("Some training images have changed since %s was begun", job.path)
    else:
        earlier = [part.trained_on() for part in (job.baseline, job.detector_run, job.init_from) if part]
    keys = np.unique(np.concatenate([own, *earlier]))
    for warning in leak_warnings(keys, job.store, "val", pixels=pixels):
        log.warning("%s, so validation flatters this run", warning)
    return replace(run, image_keys=keys)


def _counterpart(old: Model, new: Model) -> Model:
    """The part of an earlier run that a new model starts from."""
    if isinstance(new, Detector):
        return old.detector or old.baseline or old
    return old.baseline if old.baseline and new.builds_on == "backbone" else old


def _reopen(job: Job, run: Run) -> tuple[Run, Model]:
    if run.record.store_fingerprint != job.store.fingerprint:
        raise SgpError(f"{job.path} was trained on other data than {job.store.path} holds; init_from=RUN adapts a run")
    if (job.path / "metrics.json").exists():
        log.warning("%s was evaluated before this training: evaluate it again afterwards", job.path)
    model = replace(run, which="last").load_model()
    return replace(run, record=replace(run.record, store=str(job.store.path.resolve()), finished=None)), model


def check_unused(path: Path, resume: bool = False) -> None:
    """Refuse to begin a run where one with trained weights lies, or a file of the user's that it would replace."""
    run_folder(path).check(FILES)
    if holds_work(path):
        if resume:
            raise SgpError(
                f"{path} has no last.pt, so it cannot be resumed; init_from={path} trains on in a new run_dir"
            )
        raise SgpError(f"{path} already holds a run: set resume=true to go on with it, or choose another run_dir")


@contextmanager
def _claim(job: Job, runtime: Runtime) -> Iterator[None]:
    """Be the only job that trains in the run directory, and overwrite no run."""

    def take() -> None:
        held.enter_context(run_folder(job.path).claim(FILES))
        leftovers = [file for name in FILES for file in job.path.glob(f".{name}.*.partial")]
        if not job.resumed:
            check_unused(job.path)
            leftovers += job.path.glob("last.pt")  # of an attempt that took no step
        for leftover in leftovers:
            leftover.unlink()

    with ExitStack() as held:
        runtime.on_main(take)
        yield


def check_settings(job: Job, runtime: Runtime) -> None:
    """Refuse what can be refused before any work."""
    settings, spec = job.trainer, job.model
    check_monitor(settings.monitor, spec.tasks, job.store.origin.source)
    if settings.cuda_graphs and (runtime.device.type != "cuda" or runtime.processes > 1):
        raise SgpError("trainer.cuda_graphs=true needs one process on one GPU")
    if settings.padded and (spec.is_detector or (spec.backbone and spec.backbone.train and not spec.detector)):
        raise SgpError("trainer.fixed_shapes, cuda_graphs and compile need cached features, so a frozen backbone")
    job.optimizer.build([{"params": [torch.zeros(1, 1, requires_grad=True)]}], replace(settings, cuda_graphs=False))
    if job.words and job.words.file and not job.resumed and not job.words.file.is_file():
        raise SgpError(f"there is no file of word vectors at {job.words.file}")
