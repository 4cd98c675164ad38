"""An evaluation as it is kept: `metrics.json` for people and scripts, and `recalls-TASK.npz` for comparisons."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.causes import CauseSummary
from sgp.evaluation.evaluator import Result, metric_names
from sgp.evaluation.metrics.average_precision import Threshold, TripleAP
from sgp.evaluation.metrics.box_map import BoxMAP
from sgp.evaluation.metrics.f1 import F1, ClassMetrics
from sgp.evaluation.recalls import KS, Difference, Interval, Recalls, differences, intervals
from sgp.files import atomic, write_json
from sgp.graph import Task, Vocabulary
from sgp.identity import identity
from sgp.settings import typed

ANNOTATED_BOXES = "annotated"
METRICS_FILE = "metrics.json"
FROM_VISUAL_GENOME = ("vg150", "vg_raw", "gqa")  # values of `data=`
RELEASED_ARRAYS = {"figures": "summary", "places": "ranks"}  # the names in the first release's recalls-TASK.npz


@dataclass(frozen=True)
class Protocol:
    """What the metrics were measured on."""

    data: str
    split: str
    images: int  # those with a true relation; all, if the split has boxes only
    comparable: bool  # with published results: this is the whole released VG150 test split
    predicates: int  # what mR divides by
    debias: float
    truth: str  # a digest of the split's annotations, and of the training triples that decide what is zero-shot
    tde: bool = False
    min_score: float | None = None  # the final graph's threshold, if the user gave one
    incomplete: bool = field(default=False, compare=False)  # many true relations are known not to be annotated

    @classmethod
    def of(
        cls, store: Store, split: str, debias: float = 0, *, tde: bool = False, min_score: float | None = None
    ) -> Self:
        truth, train = store.split(split), store.splits.get("train")
        columns = [truth.box_starts, truth.boxes, truth.labels, truth.relation_starts, truth.relations]
        hashes = [hashlib.sha256(column.tobytes()).hexdigest() for column in columns]
        names = len(store.vocabulary.labels), len(store.vocabulary.labels), len(store.vocabulary.predicates)
        seen = np.unique(np.ravel_multi_index(tuple(train.triples.T), names)).tolist() if train else []
        return cls(
            data=store.origin.title,
            split=split,
            images=int((truth.relation_counts > 0).sum()) or len(truth),
            comparable=store.origin.comparable and split == "test",
            predicates=len(store.listed_predicates or store.vocabulary.predicates[1:]),
            debias=debias,
            tde=tde,
            min_score=min_score,
            incomplete=store.origin.source in (*FROM_VISUAL_GENOME, "vrd"),
            truth=identity(asdict(store.vocabulary), list(truth.image_ids), hashes, seen),
        )

    def __str__(self) -> str:
        debias = f", debias={self.debias:g}" if self.debias else ""
        least = "" if self.min_score is None else f", min_score={self.min_score:g}"
        return f"{self.data}, {self.split} split, {self.images:,} images{debias}{', tde=true' * self.tde}{least}"

    def has_truth_of(self, other: "Protocol") -> bool:
        return (self.split, self.truth) == (other.split, other.truth)


@dataclass(frozen=True)
class Source:
    """What made the predictions."""

    model: str
    backbone: str
    boxes: str = ANNOTATED_BOXES  # or the detector's name
    weights: str = ""  # a digest of the checkpoint and the store; empty for a prediction file
    pretraining: str = ""  # a sentence on what the backbone and the detector were pretrained on
    may_have_seen_test: bool = False  # that pretraining may have included this data's test images
    warnings: tuple[str, ...] = ()  # such as "344 of 378 val images were trained on"
    parameters: int | None = None  # those that training sets
    training_seconds: float | None = None
    never_beat_start: bool = False  # no epoch did better on val, so these are the weights that training began with


@dataclass(frozen=True)
class Comparison:
    """Our metrics minus those of another evaluation."""

    other: Source
    other_debias: float
    differences: dict[str, Difference]
    other_tde: bool = False


@dataclass(frozen=True)
class FinalSummary:
    """How the final graphs were made."""

    min_score: float
    min_node_score: float
    calibrated: bool  # on val; else the thresholds are on raw scores
    calibration_error: float | None  # in points; None without an edge

    @classmethod
    def of(cls, metric: F1) -> Self:
        used = metric.calibration
        return cls(used.min_score, used.min_node_score, used.edges is not None, metric.calibration_error())


@dataclass(frozen=True)
class TaskSummary:
    """One task's metrics, and what they were measured on."""

    task: Task
    protocol: Protocol
    source: Source
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    missing: int
    empty: int
    comparison: Comparison | None = None
    threshold: Threshold | None = None  # the raw score with the best F1, on the val split only
    per_label: dict[str, ClassMetrics] = field(default_factory=dict)  # "boxes", the final nodes', and in SGDet "AP50"
    per_predicate: dict[str, ClassMetrics] = field(default_factory=dict)  # of the final edges
    final: FinalSummary | None = None
    causes: dict[str, CauseSummary] = field(default_factory=dict)  # of the final graphs' errors


@dataclass(frozen=True, eq=False)
class TaskEvaluation:
    summary: TaskSummary
    recalls: Recalls | None  # None for a split that has boxes only

    @classmethod
    def of(
        cls,
        result: Result,
        protocol: Protocol,
        source: Source,
        seed: int,
        causes: dict[str, CauseSummary] | None = None,
    ) -> Self:
        recalls, final = result.recalls, result.final
        summary = TaskSummary(
            result.task,
            protocol,
            source,
            result.metrics,
            (intervals(recalls, seed) if recalls else {}) | (final.intervals(seed) if final else {}),
            result.missing,
            result.empty,
            threshold=result.of(TripleAP).curve().best_threshold() if recalls and protocol.split == "val" else None,
            per_label={} if result.task == Task.PREDCLS else _per_label(result),
            per_predicate=final.per_predicate() if final else {},
            final=FinalSummary.of(final) if final else None,
            causes=causes or {},
        )
        return cls(summary, recalls)

    def by_predicate(self, vocabulary: Vocabulary) -> dict[str, dict[str, Any]]:
        """Each predicate's recalls, and the metrics of its final edges."""
        rows = per_predicate(self.recalls, vocabulary) if self.recalls else {}
        return {name: row | self.summary.per_predicate.get(name, {}) for name, row in rows.items()}

    def compared(self, other: "TaskEvaluation", seed: int) -> Self:
        if not (self.recalls and other.recalls):
            raise SgpError("compare= needs relations, and this split has none: `sgp reproduce` puts runs in one table")
        theirs = other.summary
        gaps = differences(self.recalls, other.recalls, seed)
        comparison = Comparison(theirs.source, theirs.protocol.debias, gaps, theirs.protocol.tde)
        return replace(self, summary=replace(self.summary, comparison=comparison))

    def same_model(self, other: "TaskEvaluation") -> bool:
        """Whether both are of the same weights under the same protocol, in any task."""
        ours, theirs = self.summary, other.summary
        return (ours.protocol, ours.source.weights) == (theirs.protocol, theirs.source.weights)

    def same_as(self, other: "TaskEvaluation") -> bool:
        """Whether both scored the same predictions. SGDet's boxes can change under one name, so its metrics decide."""
        ours, theirs = self.summary, other.summary
        return self.same_model(other) and (ours.task != Task.SGDET or ours.metrics == theirs.metrics)


def recalls_name(task: Task) -> str:
    return f"recalls-{task}.npz"


def load_evaluations(directory: Path) -> dict[Task, TaskEvaluation]:
    """The evaluation in `directory`; empty if there is none."""
    return {task: _load(path) for task in Task if (path := directory / recalls_name(task)).is_file()}


def merged(earlier: Mapping[Task, TaskEvaluation], new: Mapping[Task, TaskEvaluation]) -> dict[Task, TaskEvaluation]:
    """The `new` tasks, and those of the `earlier` ones that have the same protocol and weights."""
    ours = next(iter(new.values()))
    kept = {task: evaluation for task, evaluation in earlier.items() if evaluation.same_model(ours)} | dict(new)
    return {task: kept[task] for task in Task if task in kept}


def save_evaluations(directory: Path, evaluations: Mapping[Task, TaskEvaluation], vocabulary: Vocabulary) -> None:
    for task, evaluation in evaluations.items():
        arrays = asdict(evaluation.recalls) if evaluation.recalls else {}
        with atomic(directory / recalls_name(task)) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, summary=json.dumps(asdict(evaluation.summary)), **arrays)
    write_json(directory / METRICS_FILE, _metrics_file(list(evaluations.values()), vocabulary))


def _metrics_file(records: Sequence[TaskEvaluation], vocabulary: Vocabulary) -> dict[str, Any]:
    tasks = {record.summary.task: record.summary for record in records}
    content: dict[str, Any] = {task: dict.fromkeys(metric_names(task)) | of.metrics for task, of in tasks.items()}
    sources = {task: asdict(of.source) | {"missing": of.missing, "empty": of.empty} for task, of in tasks.items()}
    content["protocol"] = asdict(records[0].summary.protocol) | {"tasks": sources}
    content["intervals"] = {task: of.intervals for task, of in tasks.items()}
    content["per_predicate"] = {of.summary.task: of.by_predicate(vocabulary) for of in records if of.recalls}
    if per_label := {task: of.per_label for task, of in tasks.items() if of.per_label}:
        content["per_label"] = per_label
    if finals := {task: asdict(of.final) for task, of in tasks.items() if of.final}:
        content["final"] = finals
    if causes := {task: asdict(of)["causes"] for task, of in tasks.items() if of.causes}:
        content["causes"] = causes
    if thresholds := {task: asdict(of.threshold) for task, of in tasks.items() if of.threshold}:
        content["threshold"] = thresholds
    if comparisons := {task: asdict(of.comparison) for task, of in tasks.items() if of.comparison}:
        content["comparison"] = comparisons
    return content


def per_predicate(recalls: Recalls, vocabulary: Vocabulary) -> dict[str, dict[str, Any]]:
    """Each predicate's number of true relations, its group (head, body or tail) and its terms of mR and ng-mR."""
    counts = np.bincount(recalls.predicate, minlength=len(vocabulary.predicates))[1:].tolist()
    columns: dict[str, Sequence[Any]] = {"relations": counts, "group": recalls.groups or [None] * len(counts)}
    columns |= {f"{prefix}R@{k}": recalls.per_predicate(f"{prefix}mR", k) for prefix in ("", "ng-") for k in KS}
    return {
        name: {key: values[index] for key, values in columns.items()}
        for index, name in enumerate(vocabulary.predicates[1:])
    }


def _per_label(result: Result) -> dict[str, ClassMetrics]:
    """For the labels that the split has."""
    truth, nodes = result.truth, result.final.per_label() if result.final else {}
    precisions = result.of(BoxMAP).per_label if result.task == Task.SGDET else {}
    return {
        name: {"boxes": count} | ({"AP50": precisions[label]} if precisions else {}) | nodes.get(name, {})
        for label, (name, count) in enumerate(zip(truth.vocabulary.labels, truth.label_counts, strict=True))
        if count
    }


def _load(path: Path) -> TaskEvaluation:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            values = {RELEASED_ARRAYS.get(name, name): array[()] for name, array in arrays.items()}
        summary = typed(TaskSummary, json.loads(values.pop("summary")), "summary")
        return TaskEvaluation(summary, Recalls(**values) if values else None)
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError, SgpError) as error:
        raise SgpError(f"{path} is damaged: delete it, and evaluate again") from error
