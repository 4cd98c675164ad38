"""One training job, from a store to a finished run directory."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from sgp.data.store import Store
from sgp.data.text.word_vectors import WordSettings, word_vectors
from sgp.engine.features import check_vocabulary, open_split
from sgp.engine.runs import RECORD, Run, RunRecord
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.graph import Task
from sgp.models.base import Model
from sgp.models.losses import Loss
from sgp.models.spec import ModelSpec
from sgp.training.logger import Logger, LoggerSettings, TrainingLog
from sgp.training.loop import Trainer
from sgp.training.trainer_settings import TrainerSettings
from sgp.training.transfer import transfer
from sgp.training.validation import Validation, check_monitor

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Job:
    store: Store
    path: Path
    blueprint: ModelSpec  # without its baseline and its word width, which follow from the next two
    baseline: Run | None = None
    words: WordSettings | None
    init_from: Run | None = None
    loss: Loss
    trainer: TrainerSettings
    logger: LoggerSettings
    seed: int
    resume: bool
    config: dict[str, Any]  # what all of this was made from, to be kept with the run


def train(job: Job, runtime: Runtime) -> Run:
    train_graphs, _ = job.store.split("train"), job.store.split("val")
    with _claim(job.path, job.resume, runtime):
        if job.resume and runtime.on_main((job.path / "last.pt").exists):
            run, model = _reopen(job)
        else:
            run, model = _begin(job, runtime)
        model.to(runtime.device)
        check_settings(replace(job, blueprint=run.record.blueprint), model.tasks, runtime)
        val = open_split(model, job.store, "val", runtime)
        validation = Validation(model, val, train_graphs, job.trainer.monitor, job.trainer.batch_size, runtime)
        loader = open_split(model, job.store, "train", runtime) if model.trainable else val

        run = runtime.on_main(lambda: run.write(job.config))
        log.info("Training %s (backbone %s) on %s, in %s", run.model_name, run.backbone_name, runtime.device, run.path)
        names = {"group": run.group, "run_id": run.record.id}
        with Logger.start(
            job.logger, run.path, job="train", config=job.config, active=runtime.is_main, **names
        ) as logger:
            lines = TrainingLog(run.path / "metrics.jsonl" if runtime.is_main else None, logger)
            torch.manual_seed(job.seed * runtime.processes + runtime.rank)  # dropout differs between the processes
            progress = Trainer(model, loader, validation, job.loss, job.trainer, job.seed, runtime, run, lines).fit()
            run = runtime.on_main(lambda: run.finish(progress.best_epoch, progress.best))
            logger.summary({f"best/val/{name}": value for name, value in progress.best.items()})
            logger.model(run.group, [run.checkpoint("best"), run.path / RECORD, run.path / "config.yaml"])
    return run


def _begin(job: Job, runtime: Runtime) -> tuple[Run, Model]:
    """A new model with its baseline, priors and word vectors in place. Nothing is written yet."""
    store, settings = job.store, job.words
    baseline = job.baseline.load_model(torch.device("cpu")) if job.baseline else None
    if baseline is not None:
        check_vocabulary(baseline, store)
    words = runtime.on_main(lambda: word_vectors(store, settings)) if settings else None
    blueprint = replace(
        job.blueprint,
        baseline=job.baseline.record.blueprint if job.baseline else None,
        word_width=words.labels.shape[1] if words else 0,
    )
    torch.manual_seed(job.seed)
    model = blueprint.build(store.vocabulary)
    if model.baseline is not None and baseline is not None:
        model.baseline.load_state_dict(baseline.state_dict())
    model.prepare(store.split("train"), words)
    if job.init_from:
        log.info("Starting from %s", job.init_from.path)
        old = job.init_from.load_model(torch.device("cpu"))
        transfer(old.baseline if old.baseline and model.builds_on == "backbone" else old, model, blueprint)
        was = job.init_from.record
        learned_anew = (
            settings and not settings.file and store.has_captions and was.store_fingerprint != store.fingerprint
        )
        if words and was.word_source and (learned_anew or was.word_source != words.source):
            log.warning("The word vectors are not that run's, so the weights that read them must adapt")
    word_source = words.source if words else None
    record = RunRecord(blueprint, store.vocabulary, str(store.path.resolve()), store.fingerprint, word_source)
    if job.resume and (job.path / RECORD).exists():  # it died before its first checkpoint
        record = replace(record, id=Run.open(job.path).record.id)
    return Run(job.path, record), model


def _reopen(job: Job) -> tuple[Run, Model]:
    """The run to be resumed, and its model's shell; the trainer loads the last checkpoint into it."""
    run = Run.open(job.path)
    if run.record.store_fingerprint != job.store.fingerprint:
        raise SgpError(f"{job.path} was trained on other data than {job.store.path} holds; init_from=RUN adapts a run")
    if (job.path / "metrics.json").exists():
        log.warning("%s was evaluated before this training: evaluate it again afterwards", job.path)
    model = run.record.blueprint.build(run.vocabulary)
    model.load_state_dict(run.load("last")["model"])
    return replace(run, record=replace(run.record, store=str(job.store.path.resolve()), finished=None)), model


def check_unused(path: Path, resume: bool) -> None:
    if not resume and any((path / name).exists() for name in (RECORD, "best.pt", "last.pt", "metrics.jsonl")):
        raise SgpError(f"{path} already holds a run: set resume=true to go on with it, or choose another run_dir")


@contextmanager
def _claim(path: Path, resume: bool, runtime: Runtime) -> Iterator[None]:
    """Be the only job in the run directory, and overwrite no run."""

    def take() -> None:
        try:
            held.enter_context(FileLock(path / ".lock", blocking=False))
        except Timeout as error:
            raise SgpError(f"another process is training in {path}") from error
        check_unused(path, resume)
        for leftover in path.glob(".*.partial"):
            leftover.unlink()

    with ExitStack() as held:
        runtime.on_main(take)
        yield


def check_settings(job: Job, tasks: Sequence[Task], runtime: Runtime) -> None:
    """Refuse what can be refused before any work."""
    settings, backbone = job.trainer, job.blueprint.backbone
    check_monitor(settings.monitor, tasks)
    if settings.cuda_graphs and (runtime.device.type != "cuda" or runtime.processes > 1):
        raise SgpError("trainer.cuda_graphs=true needs one process on one GPU")
    if settings.padded and backbone and backbone.train:
        raise SgpError("trainer.fixed_shapes, cuda_graphs and compile need cached features, so a frozen backbone")
    if job.words and job.words.file and not job.resume and not job.words.file.is_file():
        raise SgpError(f"there is no file of word vectors at {job.words.file}")
