"""A trained run on one split of a store: what the evaluator is given, and where its metrics are kept."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from sgp.batch import Batch
from sgp.data.boxes import Boxes
from sgp.data.external.box_files import BoxFile
from sgp.data.loader import Loader
from sgp.data.provenance import images_digest, leak_warnings
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import BatchPrediction, rank_in_detail
from sgp.evaluation.evaluator import evaluate
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.metrics.open_images import predicates_per_pair
from sgp.evaluation.ranking import debias, rank
from sgp.evaluation.saved import ANNOTATED_BOXES, FROM_VISUAL_GENOME, Protocol, Source, TaskEvaluation, load_evaluations
from sgp.graph import UNKNOWN, Floats, Ints, SceneGraph, Task
from sgp.identity import identity
from sgp.models.backbones.pretraining import may_have_seen, pretraining_of
from sgp.models.detectors.selection import DetectorSettings
from sgp.models.network import SceneGraphNet
from sgp.output_folder import refuse_link
from sgp.runs.calibration import calibrate, calibration_of, is_calibrated
from sgp.runs.detectors import OWL_VIT, attach_detector, describe_boxes, pretrained_source
from sgp.runs.own_words import RunInOwnWords, in_own_words
from sgp.runs.run import Run, is_run
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches
from sgp.runs.split_inputs import SplitInputs, check_vocabulary

log = logging.getLogger(__name__)

OTHER_WORDS = "the run was given other words than those that it was trained and calibrated with"


@dataclass(frozen=True)
class EvalContext:
    """All that is the same for two runs that are compared."""

    store: Store
    protocol: Protocol
    runtime: Runtime
    batch_size: int
    detector: DetectorSettings
    boxes: BoxFile | None  # for SGDet, in place of the detector's
    other_images: str | None = None  # their identity, if they are not the store's own
    own_words: bool = False  # whether a run is given the store's words in place of its own


def can_score(run: Run, task: Task) -> bool:
    """Any run does SGDet, since a detector or a file of boxes can bring the labels."""
    return task in run.tasks or task == Task.SGDET


class RunEvaluator:
    """Under torchrun, every process makes one and runs each of its iterators to the end; only process 0's yield."""

    def __init__(self, run: Run, context: EvalContext, tasks: Sequence[Task]) -> None:
        if beyond := [task for task in tasks if not can_score(run, task)]:
            kind = "was trained with backbone=none" if run.record.network.relation_model else "is a detector"
            raise SgpError(f"{run.path} {kind}, so it gives {' and '.join(run.tasks)} only, and not {beyond[0]}")
        self.run, self.context = run, context
        self.net = context.runtime.place(run.load_network())
        check_vocabulary(self.net.vocabulary, context.store)
        self.weights = weights_identity(self.net, context.store, context.protocol.split)
        if Task.SGDET in tasks and not context.boxes:
            self._check_default_detector()
            attach_detector(self.net, context.detector, run.record, context.runtime)
        if run.which == "best" and context.runtime.is_main and not run.record.finished:
            log.warning("%s has not finished training; its best checkpoint so far is scored", run.path)

    def _check_default_detector(self) -> None:
        context = self.context
        is_default = context.detector.source is None and Task.SGDET not in self.run.tasks
        if is_default and context.store.origin.source in FROM_VISUAL_GENOME:
            raise SgpError(
                f"{self.run.path} has no detector, and the default one was trained on Visual Genome's images. "
                f"Train one with experiment=vg150_sgdet, or ask for it by name: detector.source={OWL_VIT}"
            )

    def calibrate_if_needed(self, tasks: Sequence[Task]) -> None:
        """On val, a finished run gets the thresholds that it lacks, and keeps them."""
        run, context, protocol = self.run, self.context, self.context.protocol
        usual_boxes = not context.boxes and context.detector == DetectorSettings()
        lacking = [task for task in tasks if not is_calibrated(run, task) and (task != Task.SGDET or usual_boxes)]
        is_as_trained = run.record.finished and run.which == "best" and not isinstance(run, RunInOwnWords)
        if not (lacking and protocol.split == "val" and is_as_trained):
            return
        chosen, _ = calibrate(self.net, context.store, lacking, context.runtime)
        calibration = chosen | run.record.calibration | {task: chosen[task] for task in lacking}
        self.run = replace(run, record=replace(run.record, calibration=calibration))
        try:
            context.runtime.on_main(self.run.save_calibration)
            log.info("%s keeps these thresholds from now on", run.path)
        except SgpError as error:
            log.warning("These thresholds serve this evaluation only: %s", error)

    def calibration(self, task: Task) -> Calibration:
        """As in prediction, the boxes of a file count as given."""
        context, protocol = self.context, self.context.protocol
        if task == Task.SGDET and context.boxes:
            task = Task.SGCLS if any(UNKNOWN in graph.labels for graph in self._given.values()) else Task.PREDCLS
        calibration = calibration_of(self.run, task, context.detector, debiased=bool(protocol.debias or protocol.tde))
        return calibration.with_min_score(protocol.min_score)

    @property
    def home(self) -> Path:
        """The run's directory for its plain test metrics, and a folder in it for any others."""
        context, store, protocol = self.context, self.context.store, self.context.protocol
        parts = [protocol.split]
        if is_other_store := store.fingerprint != self.run.record.store_fingerprint:
            parts.append(store.path.stem)
        parts += [f"debias-{protocol.debias:g}"] * bool(protocol.debias) + ["tde"] * protocol.tde
        parts += [] if protocol.min_score is None else [f"min_score-{protocol.min_score:g}"]
        parts += ["last"] * (self.run.which == "last") + [context.runtime.precision] * self._has_other_precision
        others = {
            "boxes": context.boxes and (context.boxes.path, context.boxes.settings),
            "detector": context.detector != DetectorSettings() and context.detector,
            "images": context.other_images,
            "words": isinstance(self.run, RunInOwnWords) and self.run.vocabulary,
        }
        parts += [f"{name}-{identity(value)[:8]}" for name, value in others.items() if value]
        home = self.run.path if parts == ["test"] else self.run.path / "-".join(["eval", *parts])
        saved = load_evaluations(home).values() if is_other_store else ()
        if any(not protocol.has_truth_of(each.summary.protocol) for each in saved):  # another store of that name
            home = home.with_name(f"{home.name}-{store.fingerprint[:8]}")
        return home if home == self.run.path else refuse_link(home)

    @property
    def _has_other_precision(self) -> bool:
        backbone, runtime = self.net.backbone, self.context.runtime
        return backbone is not None and runtime.precision != "auto" and runtime.bf16 == backbone.settings.fp32

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """On images of the split that went into the run's weights. They are logged, and shown under every table."""
        run, store, split = self.run, self.context.store, self.context.protocol.split
        if split == "train":
            return ()
        found = leak_warnings(run.trained_on(), store, split, pixels=self.net.backbone is not None)
        for warning in found:
            log.warning("%s: %s", run.path, warning)
        return found

    def source(self, task: Task) -> Source:
        boxes, backbone = self.context.boxes, self.net.backbone
        networks = {"backbone": backbone and backbone.settings.source}
        if task == Task.SGDET and not boxes:
            networks["detector"] = pretrained_source(self.net)
        seen = {role: pretraining_of(source) for role, source in networks.items() if source}
        return Source(
            self.run.model_name,
            backbone.settings.title if backbone else "none",
            self._boxes_name() if task == Task.SGDET else ANNOTATED_BOXES,
            self.weights,
            pretraining=" ".join(f"The {role} was pretrained on {each.data}." for role, each in seen.items()),
            may_have_seen_test=may_have_seen(seen.values(), self.context.store, self.context.protocol.split),
            warnings=self.warnings + (OTHER_WORDS,) * isinstance(self.run, RunInOwnWords),
            parameters=self.run.record.parameters,
            training_seconds=self.run.record.training_seconds,
            never_beat_start=self.run.which == "best" and self._is_as_it_began(),
        )

    def _boxes_name(self) -> str:
        return f"the file {self.context.boxes.path.name}" if self.context.boxes else describe_boxes(self.net)

    def _is_as_it_began(self) -> bool:
        """A model that is counted, not trained, begins at a strength of 0."""
        record, has_weights = self.run.record, any(True for _ in [*self.net.stages().values()][-1].parameters())
        return record.best_epoch == 0 and (has_weights or record.val.get("strength") == 0)

    def predictions(
        self, task: Task, *, detailed: bool, with_baseline: bool = False
    ) -> Iterator[tuple[Ints, BatchPrediction]]:
        """With `detailed`, they hold what the report shows; and `with_baseline`, the ranking under the refiner."""
        net, context, t = self.net, self.context, self.context.protocol.debias
        topics = getattr(net.last_model, "topics", None) if "topics" in self.diagnostics() else None
        per_pair = predicates_per_pair(context.store.origin.source)

        def predict(batch: Batch) -> BatchPrediction:
            batch, scores = net(batch, tde=context.protocol.tde)
            if detailed and task != Task.SGDET:
                prediction = rank_in_detail(batch, scores, net.predicate_log_frequency, t, topics, per_pair)
            else:
                prediction = BatchPrediction(rank(batch, debias(scores, net.predicate_log_frequency, t), per_pair))
            if batch.baseline and with_baseline:
                return replace(prediction, baseline=rank(batch, net.for_ranking(batch, batch.baseline, t), per_pair))
            return prediction

        loader, present = self._sgdet_loader() if task == Task.SGDET else (self._annotated_loader, None)
        return map_batches(predict, loader, task, context.runtime, context.batch_size, images=present)

    def baseline_source(self, task: Task) -> Source:
        """Of the relation model under the run's refiner."""
        assert self.net.spec.relation_model is not None
        of_refiner = self.source(task)
        return Source(self.net.spec.relation_model.name, of_refiner.backbone, of_refiner.boxes)

    def diagnostics(self) -> dict[str, Floats]:
        matrices = self.net.last_model.diagnostics() if self.net.last_model else {}
        return {name: matrix.detach().float().cpu().numpy() for name, matrix in matrices.items()}

    @property
    def _inputs(self) -> SplitInputs:
        return SplitInputs(self.net, self.context.store, self.context.protocol.split, self.context.runtime)

    @cached_property
    def _annotated_loader(self) -> Loader:
        return self._inputs.loader()

    @cached_property
    def _given(self) -> dict[int, SceneGraph]:
        """The boxes of `boxes=`, by image."""
        store, boxes = self.context.store, self.context.boxes
        return boxes.for_split(store.split(self.context.protocol.split), store.images) if boxes else {}

    def _sgdet_loader(self) -> tuple[Loader, list[int] | None]:
        """And the images that a file of boxes has a line for. The others are not scored."""
        if self.context.boxes is None:
            return self._inputs.detecting_loader(), None
        truth, given = self.context.store.split(self.context.protocol.split), self._given
        if any((graph.labels != UNKNOWN).any() for graph in given.values()):
            log.info("The labels of boxes= are kept as they are; the run names only the boxes without one")
        empty = SceneGraph(truth.vocabulary, truth.boxes[:0], truth.labels[:0], truth.relations[:0])
        graphs = [replace(given.get(index, empty), size=true.size) for index, true in enumerate(truth)]
        boxes = Boxes.of(truth.vocabulary, graphs)
        if self.net.backbone is None and UNKNOWN in boxes.graphs.labels:
            raise SgpError("this run has backbone=none, so it cannot label a box: give a label for each")
        return replace(self._inputs, given=boxes).loader(), [*given]


def weights_identity(net: SceneGraphNet, store: Store, split: str) -> str:
    """What metrics belong to. The images count, since other ones under the same annotations give other metrics."""
    pixels = net.backbone and (images_digest(store, split), net.backbone.settings.weights_identity())
    return identity(net.state_dict(), store.fingerprint, pixels)


def evaluations_to_compare(
    other: Path, context: EvalContext, tasks: Sequence[Task], seed: int
) -> dict[Task, TaskEvaluation]:
    """On process 0, the evaluations of a run or of an evaluation's directory, for those of `tasks` that it has."""
    runtime, protocol = context.runtime, context.protocol
    if not runtime.on_main(lambda: is_run(other)):
        return runtime.on_main(lambda: _saved(other, protocol, tasks))

    run, words = Run.open(other), context.store.vocabulary
    if context.own_words:
        run = in_own_words(run, words.labels, words.predicates[1:], annotated=words.predicates)
    asked_for_sgdet = len(tasks) == 1  # or else a run without a detector would download one
    tasks = [task for task in tasks if task in run.tasks or (asked_for_sgdet and can_score(run, task))] or tasks
    evaluator = RunEvaluator(run, context, tasks)
    saved = runtime.on_main(lambda: load_evaluations(evaluator.home))
    evaluations: dict[Task, TaskEvaluation] = {}
    for task in tasks:
        source, old = evaluator.source(task), saved.get(task)
        # An evaluation names its source of boxes, but a file or folder of that name may have changed since.
        same_boxes = task != Task.SGDET or not (context.boxes or evaluator.net.selection.settings.source)
        if old and same_boxes and (old.summary.protocol, old.summary.source) == (protocol, source):
            evaluations[task] = old
            continue
        log.info("Scoring %s in %s for the comparison", other, task)
        rankings = ((images, each.ranking) for images, each in evaluator.predictions(task, detailed=False))
        if runtime.is_main:
            result = evaluate(context.store, protocol.split, task, rankings)
            evaluations[task] = TaskEvaluation.of(result, protocol, source, seed)
        else:
            deque(rankings, maxlen=0)
    return evaluations


def _saved(directory: Path, protocol: Protocol, tasks: Sequence[Task]) -> dict[Task, TaskEvaluation]:
    if not (saved := load_evaluations(directory)):
        raise SgpError(f"compare={directory} is neither a run nor an evaluation's directory")
    theirs = next(iter(saved.values())).summary.protocol
    if not protocol.has_truth_of(theirs):
        raise SgpError(f"compare={directory} was scored on other annotations ({theirs}) than these ({protocol})")
    if not (shared := {task: saved[task] for task in tasks if task in saved}):
        raise SgpError(f"compare={directory} has no {' or '.join(tasks)} metrics; it has: {', '.join(saved)}")
    return shared
