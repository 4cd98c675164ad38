"""A trained run on one split of a store: what the evaluator is given, and where its metrics are kept."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sgp.batch import Batch
from sgp.data.boxes import Boxes
from sgp.data.external.box_files import BoxFile
from sgp.data.loader import Loader
from sgp.data.provenance import images_digest, leak_warnings
from sgp.data.sampling import in_order
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import BatchPrediction, rank_in_detail
from sgp.evaluation.evaluator import evaluate
from sgp.evaluation.metrics.open_images import predicates_per_pair
from sgp.evaluation.ranking import debias, rank
from sgp.evaluation.saved import ANNOTATED_BOXES, Protocol, Source, TaskEvaluation, load_evaluations
from sgp.graph import UNKNOWN, Floats, Ints, SceneGraph, Task
from sgp.identity import identity
from sgp.models.backbones.pretraining import may_have_seen, pretraining_of
from sgp.models.base import Model
from sgp.models.detectors.proposals import DetectorSettings
from sgp.models.inputs import complete, with_box_scores
from sgp.models.tde import total_direct_effect
from sgp.output_folder import refuse_link
from sgp.runs.detectors import BoxFinder
from sgp.runs.features import SplitInputs, check_vocabulary
from sgp.runs.run import Run, is_run
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvalContext:
    """All that is the same for two runs that are compared."""

    store: Store
    protocol: Protocol
    runtime: Runtime
    batch_size: int
    detector: DetectorSettings
    boxes: BoxFile | None  # for SGDet, in place of the detector's


def can_score(run: Run, task: Task) -> bool:
    """Any run does SGDet, since a detector or a file of boxes can bring the labels."""
    return task in run.tasks or task == Task.SGDET


class RunEvaluator:
    """Under torchrun, every process makes one and runs each of its iterators to the end; only process 0's yield."""

    def __init__(self, run: Run, context: EvalContext, tasks: Sequence[Task]) -> None:
        if beyond := [task for task in tasks if not can_score(run, task)]:
            kind = "is a detector" if run.record.model.is_detector else "was trained with backbone=none"
            raise SgpError(f"{run.path} {kind}, so it gives {' and '.join(run.tasks)} only, and not {beyond[0]}")
        self.run, self.context = run, context
        self.model = context.runtime.place(run.load_model())
        self.box_finder = BoxFinder(self.model, context.detector, context.runtime, run.record)
        check_vocabulary(self.model, context.store)
        if run.which == "best" and context.runtime.is_main:
            if not run.record.finished:
                log.warning("%s has not finished training; its best checkpoint so far is scored", run.path)
            elif run.record.best_epoch == 0 and self.model.trainable:
                log.warning("No epoch of %s did better on val than its start, so its start is what is scored", run.path)

    @property
    def home(self) -> Path:
        """The run's directory for plain test metrics on its own data, and a folder in it for any others."""
        store, protocol = self.context.store, self.context.protocol
        parts = [protocol.split]
        if store.fingerprint != self.run.record.store_fingerprint:
            parts.append(store.path.stem)
        if protocol.debias:
            parts.append(f"debias-{protocol.debias:g}")
        if protocol.tde:
            parts.append("tde")
        if self.run.which == "last":
            parts.append("last")
        home = self.run.path if parts == ["test"] else self.run.path / "-".join(["eval", *parts])
        saved = load_evaluations(home).values() if store.path.stem in parts[1:] else ()
        if any(not protocol.has_truth_of(each.summary.protocol) for each in saved):  # another store of that name
            home = home.with_name(f"{home.name}-{store.fingerprint[:8]}")
        return home if home == self.run.path else refuse_link(home)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """On images of the split that went into the run's weights. They are logged, and shown under every table."""
        run, store, split = self.run, self.context.store, self.context.protocol.split
        if split == "train":
            return ()
        keys = run.trained_on()
        found = leak_warnings(keys, store, split, pixels=self.model.backbone is not None)
        if not len(keys) and store.path.resolve() == run.store_path:
            found = (f"the store has changed since training, so some {split} images may have been trained on",)
        for warning in found:
            log.warning("%s: %s", run.path, warning)
        return found

    def source(self, task: Task) -> Source:
        boxes, backbone = self.context.boxes, self.model.backbone
        networks = {"backbone": backbone and backbone.settings.source}
        if task == Task.SGDET and not boxes:
            networks["detector"] = self.box_finder.pretrained_source
        seen = {role: pretraining_of(source) for role, source in networks.items() if source}
        return Source(
            self.run.model_name,
            self.run.backbone_name,
            ANNOTATED_BOXES if task != Task.SGDET else f"the file {boxes.path.name}" if boxes else str(self.box_finder),
            weights_digest(self.model, self.context.store, self.context.protocol.split),
            pretraining=" ".join(f"The {role} was pretrained on {each.data}." for role, each in seen.items()),
            may_have_seen_test=may_have_seen(seen.values(), self.context.store, self.context.protocol.split),
            warnings=self.warnings,
            parameters=self.run.record.parameters,
            training_seconds=self.run.record.training_seconds,
            never_beat_start=self.run.which == "best" and self.run.record.best_epoch == 0 and self.model.trainable,
        )

    def predictions(self, task: Task, *, detailed: bool) -> Iterator[tuple[Ints, BatchPrediction]]:
        """With `detailed`, they hold what the report shows as well as the ranking."""
        model, context, t = self.model, self.context, self.context.protocol.debias
        topics = getattr(model, "topics", None) if "topics" in model.diagnostics() else None
        per_pair = predicates_per_pair(context.store.origin.source)

        def predict(batch: Batch) -> BatchPrediction:
            batch = complete(model, batch)
            scores = with_box_scores(batch, model(batch))
            if context.protocol.tde:
                scores = total_direct_effect(model, batch, scores)
            if detailed and task != Task.SGDET:
                return rank_in_detail(batch, scores, model.predicate_log_frequency, t, topics, per_pair)
            return BatchPrediction(rank(batch, debias(scores, model.predicate_log_frequency, t), per_pair))

        loader, present = self._sgdet_loader() if task == Task.SGDET else (self._annotated_loader, None)
        batches = in_order(loader.graphs, context.batch_size)
        if present is not None:
            batches = [kept for images in batches if len(kept := images[np.isin(images, present)])]
        return map_batches(predict, loader.batches, batches, task, context.runtime, title=task)

    def diagnostics(self) -> dict[str, Floats]:
        return {name: matrix.detach().float().cpu().numpy() for name, matrix in self.model.diagnostics().items()}

    @cached_property
    def _annotated_loader(self) -> Loader:
        return SplitInputs(self.context.store, self.context.protocol.split, self.context.runtime).loader(self.model)

    def _sgdet_loader(self) -> tuple[Loader, list[int] | None]:
        """And the images that a file of boxes has a line for. The others are not scored."""
        store, split, present = self.context.store, self.context.protocol.split, None
        if self.context.boxes is None:
            boxes = self.box_finder.in_split(store, split)
        else:
            truth = store.split(split)
            given = self.context.boxes.for_split(truth)
            if any((graph.labels != UNKNOWN).any() for graph in given.values()):
                log.info("The labels of boxes= are kept as they are; the run names only the boxes without one")
            empty = SceneGraph(truth.vocabulary, truth.boxes[:0], truth.labels[:0], truth.relations[:0])
            boxes, present = (
                Boxes.of(truth.vocabulary, [given.get(index, empty) for index in range(len(truth))]),
                [*given],
            )
            if self.model.backbone is None and UNKNOWN in boxes.graphs.labels:
                raise SgpError("this run has backbone=none, so it cannot label a box: give a label for each")
        return SplitInputs(store, split, self.context.runtime, boxes).loader(self.model), present


def weights_digest(model: Model, store: Store, split: str) -> str:
    """What metrics belong to. The images count, since other ones under the same annotations give other metrics."""
    pixels = model.backbone and (images_digest(store, split), model.backbone.settings.weights_identity())
    return identity(identity(model.state_dict()), store.fingerprint, pixels)


def evaluations_to_compare(
    other: Path, context: EvalContext, tasks: Sequence[Task], seed: int
) -> dict[Task, TaskEvaluation]:
    """On process 0, the evaluations of a run or of an evaluation's directory, for those of `tasks` that it has."""
    runtime, protocol = context.runtime, context.protocol
    if not runtime.on_main(lambda: is_run(other)):
        return runtime.on_main(lambda: _saved(other, protocol, tasks))

    run = Run.open(other)
    asked_for_sgdet = len(tasks) == 1  # or else a run without a detector would download one
    tasks = [task for task in tasks if task in run.tasks or (asked_for_sgdet and can_score(run, task))] or tasks
    evaluator = RunEvaluator(run, context, tasks)
    saved = runtime.on_main(lambda: load_evaluations(evaluator.home))
    evaluations: dict[Task, TaskEvaluation] = {}
    for task in tasks:
        source, old = evaluator.source(task), saved.get(task)
        # An evaluation names its source of boxes, but a file or folder of that name may have changed since.
        same_boxes = task != Task.SGDET or not (context.boxes or evaluator.box_finder.settings.source)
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
