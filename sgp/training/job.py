"""One training job, from a store to a finished run directory. It trains its network in one phase or several."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from sgp.data import cache
from sgp.data.provenance import image_keys, leak_warnings
from sgp.data.store import Store
from sgp.data.text.word_vectors import WordSettings, word_vectors
from sgp.errors import SgpError
from sgp.files import CACHE_ADVICE, atomic, writing
from sgp.graph import Graphs, Task
from sgp.identity import identity
from sgp.models.base import Stage
from sgp.models.detectors.selection import DetectorSettings
from sgp.models.losses import ClassCounts, Loss
from sgp.models.network import SceneGraphNet, build
from sgp.models.spec import StageName
from sgp.runs.detectors import attach_detector
from sgp.runs.run import CONFIG, FILES, LOG, RECORD, Run, RunRecord, holds_work, read_tensors, run_folder
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs
from sgp.training.baseline_noise import matching_noise
from sgp.training.calibration import calibrated
from sgp.training.detected_relations import with_true_relations
from sgp.training.logger import Logger, LoggerSettings, TrainingLog
from sgp.training.loop import Checkpoints, Progress, Trainer
from sgp.training.trainer_settings import OptimizerSettings, TrainerSettings
from sgp.training.transfer import transfer
from sgp.training.validation import Validation, check_monitor

if TYPE_CHECKING:
    from sgp.data.transforms import Transform

log = logging.getLogger(__name__)

TITLES = {"detector": "detector", "relation_model": "baseline"}  # of the phases that come before another
BACKBONE_TIME = 8  # times as much of `trainer.minutes` as a phase on cached features gets
WEAK_DETECTOR = 10  # mAP50


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one phase trains."""

    loss: Callable[[ClassCounts], Loss]
    optimizer: OptimizerSettings
    trainer: TrainerSettings
    transform: "Callable[[Graphs], Transform] | None"
    seed: int
    identity: str  # of its settings and its classes


@dataclass(frozen=True, kw_only=True)
class Job:
    store: Store
    path: Path
    record: RunRecord  # of a new run, it lacks the widths of the word vectors
    recipes: list[Recipe]  # for `record.phases`
    logger: LoggerSettings
    config: dict[str, Any]  # what all of this was made from, to be kept with the run
    resumes: bool = False  # the run in `path` goes on from its last checkpoint
    began: float = field(default_factory=lambda: time.monotonic())  # from when `trainer.minutes` counts
    # The rest is for a new run.
    given: Mapping[str, nn.Module] = field(default_factory=dict)  # trained stages, and `box_network`
    detector_share: float = 0  # of a given baseline
    words: Mapping[StageName, WordSettings] = field(default_factory=dict)
    seeds: Mapping[StageName, int] = field(default_factory=dict)
    init_from: Run | None = None
    earlier_runs: tuple[Run, ...] = ()  # all that it takes weights from


def fit(job: Job, runtime: Runtime) -> Run:
    check(job, runtime)
    with _claim(job, runtime):
        run, net, state = _reopen(job) if job.resumes else _begin(job, runtime)
        job = replace(job, began=job.began - state.get("progress", {}).get("elapsed", 0))
        run = replace(run, record=replace(run.record, bf16=runtime.bf16))
        run = runtime.on_main(lambda: _with_image_keys(job, run).write(job.config))
        if not job.resumes:  # from here on, the run's directory is all that a resume needs
            runtime.on_main(lambda: Checkpoints(run, net, 0).save("last", Progress()))
        runtime.place(net)
        names = {"group": run.group, "run_id": run.record.id}
        with Logger.start(
            job.logger, run.path, job="train", config=job.config, active=runtime.is_main, **names
        ) as logger:
            lines, progress = TrainingLog(run.path / LOG if runtime.is_main else None, logger), Progress()
            for phase in range(state.get("phase", 0), len(job.recipes)):
                start = Progress(log_lines=progress.log_lines, earlier_steps=progress.earlier_steps + progress.step)
                progress = _fit_phase(job, Checkpoints(run, net, phase), lines, start, state, runtime)
                state = {}
            parameters = sum(weight.numel() for weight in net.parameters() if weight.requires_grad)
            run, of_final_graphs = calibrated(run, net, job.store, runtime)
            progress.best |= of_final_graphs
            outcome = {"best_epoch": progress.best_epoch, "val": progress.best, "training_seconds": progress.seconds}
            run = runtime.on_main(lambda: run.finish(**outcome, parameters=parameters))
            logger.summary({f"best/val/{name}": value for name, value in progress.best.items()})
            logger.model(run.group, [run.checkpoint("best"), run.path / RECORD, run.path / CONFIG])
    if parameters and job.recipes[-1].trainer.epochs and not progress.best_epoch:
        log.warning("No epoch did better on val than the start, so the run keeps its start; try more images or epochs")
    _warn_of_weak_detector(job, progress.best)
    return run


def _fit_phase(
    job: Job, checkpoints: Checkpoints, lines: TrainingLog, start: Progress, state: Mapping[str, Any], runtime: Runtime
) -> Progress:
    """`state` is the last checkpoint, if the run stopped in this phase.

    A phase before the last leaves the network at its best weights. They are kept with the store's caches too, since
    many jobs begin with the same detector or baseline.
    """
    run, recipe, phase = (
        checkpoints.run,
        job.recipes[checkpoints.phase],
        checkpoints.run.record.phases[checkpoints.phase],
    )
    is_last = checkpoints.phase == len(job.recipes) - 1
    net = checkpoints.net.train_only(phase.trains).up_to(phase.last).train_only(phase.trains)

    def train() -> Progress:
        stage, trained = getattr(net.spec, phase.last).name, ", ".join(phase.trains).replace("_", " ")
        log.info("Training %s (%s; backbone %s) in %s", stage, trained, run.backbone_name, run.path)
        trainer = _trainer(job, recipe, net, checkpoints, lines, start, runtime)
        trainer.prefix = "" if is_last else f"{TITLES[phase.last]}/"
        trainer.began, trainer.deadline = job.began, _deadline(job, checkpoints.phase)
        torch.manual_seed(recipe.seed * runtime.processes + runtime.rank)  # dropout differs between the processes
        if "progress" in state:
            trainer.restore(state)
        return trainer.fit()

    if is_last:
        return train()
    made_from = run.record.depends_on["data"], run.record.detector, net.spec, recipe.identity, net.state_dict()
    name = identity(phase, *made_from, net.identity(phase.last), runtime.bf16)
    path = job.store.cache / f"{TITLES[phase.last]}-{name}.pt"
    is_cached = runtime.cache_gb > 0 and "progress" not in state  # else `net` no longer has the phase's first weights
    with ExitStack() as held:
        if is_cached and not runtime.on_main(path.exists):  # jobs that start together train it once
            runtime.on_main(lambda: bool(held.enter_context(cache.lock(path))))
        if is_cached and (kept := runtime.on_main(lambda: _kept_weights(path))):
            log.info("Reusing the store's default %s, %s", TITLES[phase.last], path)
            net.load_state_dict(kept)
            return start
        log.info("The default %s is trained first", TITLES[phase.last])
        progress = train()
        run.load("best", checkpoints.net)
        if is_cached and runtime.is_main and progress.time_spent < 1:  # another time, the clock may allow more
            with writing(path, CACHE_ADVICE), atomic(path) as scratch, scratch.open("wb") as file:
                torch.save(net.state_dict(), file)
    return progress


def _deadline(job: Job, phase: int) -> float | None:
    """The phases that are left share the time. One that trains the backbone gets most of it."""
    if (minutes := job.recipes[-1].trainer.minutes) is None:
        return None
    if (left := job.began + 60 * minutes - time.monotonic()) < 0:
        log.warning("trainer.minutes=%g has passed, so this phase takes at most a few more steps", minutes)
    weights = [BACKBONE_TIME if "backbone" in each.trains else 1 for each in job.record.phases[phase:]]
    return time.monotonic() + left * weights[0] / sum(weights)


def _warn_of_weak_detector(job: Job, val: Mapping[str, float]) -> None:
    if val.get("sgdet/mAP50", WEAK_DETECTOR) >= WEAK_DETECTOR or not job.recipes[-1].trainer.epochs:
        return
    backbone = job.record.network.backbone
    advice = (
        "more trainer.epochs or trainer.minutes, a larger backbone.size for small boxes, or more images of each label"
        if backbone and backbone.fine_tuned
        else "experiment=sgdet, which trains the backbone too if it does not know such images"
    )
    message = "The detector finds almost nothing: val mAP50 is %.1f. Check the boxes in the data report. Then try %s"
    log.warning(message, val["sgdet/mAP50"], advice)


def _kept_weights(path: Path) -> dict[str, Any] | None:
    """None if they are absent or damaged."""
    try:
        return read_tensors(path)
    except SgpError:
        return None


def _trainer(
    job: Job,
    recipe: Recipe,
    net: SceneGraphNet,
    checkpoints: Checkpoints,
    lines: TrainingLog,
    start: Progress,
    runtime: Runtime,
) -> Trainer:
    """A relation model trains on annotated boxes and, beside a frozen detector, on its boxes too."""
    store, settings, truth = job.store, recipe.trainer, job.store.split("train")
    net.baseline_dropout = settings.baseline_dropout
    criterion = recipe.loss(ClassCounts.of(truth, runtime.device))
    for model in filter(None, (net.relation_model, net.refiner)):
        model.criterion = criterion
    if finds_boxes := Task.SGDET in net.spec.tasks:
        attach_detector(net, DetectorSettings(), checkpoints.run.record, runtime)

    val = SplitInputs(net, store, "val", runtime)
    val_loaders = {task: val.detecting_loader() if task == Task.SGDET else val.loader() for task in net.spec.tasks}
    size = max(settings.batch_size, 4 * runtime.extraction_batch)
    validation = Validation(net, val_loaders, criterion, store, settings.monitor, size, runtime)

    inputs = [SplitInputs(net, store, "train", runtime)] if net.trained else []
    if inputs and finds_boxes and settings.detected_boxes and not (net.detector and net.learns("detector")):
        inputs.append(replace(inputs[0], given=with_true_relations(inputs[0].detected_boxes(), truth)))
    transform = recipe.transform(truth) if recipe.transform and inputs else None
    if transform:
        log.info("Augmenting with %s", transform)
    loaders = [each.loader(None if each.given else transform) for each in inputs]  # detected boxes stay as found
    if net.trained == {"refiner"} and settings.baseline_dropout and net.backbone and net.backbone.settings.fine_tuned:
        net.baseline_noise = runtime.on_main(
            lambda: matching_noise(net, loaders[0], val_loaders[Task.SGCLS], criterion)
        )
    if settings.padded and any(each.image_format for each in loaders):
        raise SgpError("trainer.fixed_shapes, cuda_graphs and compile need cached features: raise trainer.cache_gb")
    return Trainer(
        net, loaders, validation, recipe.optimizer, settings, recipe.seed, runtime, checkpoints, lines, start
    )


def _begin(job: Job, runtime: Runtime) -> tuple[Run, SceneGraphNet, dict[str, Any]]:
    """A new network with its given stages, priors and word vectors in place. Nothing is written yet."""
    store, train = job.store, job.store.split("train")
    words = runtime.on_main(lambda: {name: word_vectors(store, settings) for name, settings in job.words.items()})
    spec = job.record.network
    widened: dict[str, Any] = {
        name: replace(getattr(spec, name), word_width=each.labels.shape[1]) for name, each in words.items()
    }
    net = build(spec := replace(spec, **widened), store.vocabulary, job.seeds)
    net.count_predicates(train)
    net.detector_share.fill_(job.detector_share)
    for name, trained in job.given.items():  # a frozen pretrained backbone has no weights of its own
        getattr(net, name).load_state_dict(trained.state_dict(), strict=name != "backbone")
    new = {name: stage for name, stage in net.stages().items() if name not in job.given}
    for name, stage in new.items():
        if isinstance(stage, Stage):
            torch.manual_seed(job.seeds[name])
            stage.prepare(train, words.get(name))

    source = [None, *(each.source for each in words.values())][-1]
    if job.init_from:
        log.info("Starting from %s", job.init_from.path)
        transfer(job.init_from.load_network(any_code=True), net, new)
        was = job.init_from.record
        is_learned = store.has_captions and not any(settings.file for settings in job.words.values())
        is_learned_anew = is_learned and was.store_fingerprint != store.fingerprint
        if source and was.word_source and (was.word_source != source or is_learned_anew):
            log.warning("The word vectors are not that run's, so the weights that read them must adapt")
    return Run(job.path, replace(job.record, network=spec, word_source=source)), net, {}


def _reopen(job: Job) -> tuple[Run, SceneGraphNet, dict[str, Any]]:
    if job.record.store_fingerprint != job.store.fingerprint:
        raise SgpError(f"{job.path} was trained on other data than {job.store.path} holds; init_from=RUN adapts a run")
    if (job.path / "metrics.json").exists():
        log.warning("%s was evaluated before this training: evaluate it again afterwards", job.path)
    run = Run(job.path, replace(job.record, store=str(job.store.path.resolve()), finished=None, calibration={}))
    net = run.build_network().train_only(run.record.phases[-1].trains)
    return run, net, run.load("last", net)


def _with_image_keys(job: Job, run: Run) -> Run:
    """The run with the keys of all images that it or its parts were trained on. A val image among them is a leak."""
    pixels = run.record.network.backbone is not None
    own = image_keys(job.store, "train", pixels=pixels).ravel()
    earlier = [each.trained_on() for each in ([replace(run, which="last")] if job.resumes else job.earlier_runs)]
    if job.resumes and len(earlier[0]) and not np.isin(own, earlier[0]).all():
        log.warning("Some training images have changed since %s was begun", job.path)
    keys = np.unique(np.concatenate([own, *earlier]))
    for warning in leak_warnings(keys, job.store, "val", pixels=pixels):
        log.warning("%s, so validation flatters this run", warning)
    return replace(run, image_keys=keys)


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
        if not job.resumes:
            check_unused(job.path)
            leftovers += job.path.glob("best.pt")  # of an attempt that took no step
        for leftover in leftovers:
            leftover.unlink()

    with ExitStack() as held:
        runtime.on_main(take)
        yield


def check(job: Job, runtime: Runtime) -> None:
    """Refuse what can be refused before any work."""
    store = job.store
    for split in ("train", "val"):
        store.split(split)
        if job.record.network.backbone and store.images and store.images.exists():  # without the folder, caches serve
            store.image_paths(split)
    for phase, recipe in zip(job.record.phases, job.recipes, strict=True):
        settings = recipe.trainer
        check_monitor(settings.monitor, job.record.network.up_to(phase.last).tasks, store.origin.source)
        if settings.cuda_graphs and (runtime.device.type != "cuda" or runtime.processes > 1):
            raise SgpError("trainer.cuda_graphs=true needs one process on one GPU")
        if settings.padded and (recipe.transform or {"backbone", "pyramid", "detector"} & set(phase.trains)):
            raise SgpError("trainer.fixed_shapes, cuda_graphs and compile need cached features, so a frozen backbone")
        if settings.batch_size < runtime.processes:
            message = "%d processes share trainer.batch_size=%d, so some stand idle: raise it to at least %d"
            log.warning(message, runtime.processes, settings.batch_size, runtime.processes)
        weight = torch.zeros(1, 1, requires_grad=True)
        recipe.optimizer.build([{"params": [weight]}], replace(settings, cuda_graphs=False))
