"""An evaluation as it is kept: `metrics.json` for people and scripts, and `recalls-TASK.npz` for comparisons."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Result, metric_names
from sgp.evaluation.metrics.average_precision import Threshold, TripleAP
from sgp.evaluation.recalls import KS, Difference, Interval, Recalls, differences, intervals
from sgp.files import atomic, digest, write_json
from sgp.graph import Task, Vocabulary
from sgp.settings import typed

ANNOTATED_BOXES = "annotated"
RELEASED_ARRAYS = {"figures": "summary", "places": "ranks"}  # the names in the first release's recalls-TASK.npz


@dataclass(frozen=True)
class Protocol:
    """What the metrics were measured on."""

    data: str
    split: str
    images: int  # those with a true relation
    comparable: bool  # with published results: this is the whole released VG150 test split
    predicates: int  # what mR divides by
    debias: float
    truth: str  # a digest of the split's annotations, and of the training triples that decide what is zero-shot

    @classmethod
    def of(cls, store: Store, split: str, debias: float = 0) -> Self:
        truth, train = store.split(split), store.splits.get("train")
        columns = [truth.box_starts, truth.boxes, truth.labels, truth.relation_starts, truth.relations]
        hashes = [hashlib.sha256(column.tobytes()).hexdigest() for column in columns]
        names = len(store.vocabulary.labels), len(store.vocabulary.labels), len(store.vocabulary.predicates)
        seen = np.unique(np.ravel_multi_index(tuple(train.triples.T), names)).tolist() if train else []
        return cls(
            data=store.origin.title,
            split=split,
            images=int((truth.relation_counts > 0).sum()),
            comparable=store.origin.comparable and split == "test",
            predicates=len(store.vocabulary.predicates) - 1,
            debias=debias,
            truth=digest(asdict(store.vocabulary), list(truth.image_ids), hashes, seen),
        )

    def __str__(self) -> str:
        debias = f", debias={self.debias:g}" if self.debias else ""
        return f"{self.data}, {self.split} split, {self.images:,} images{debias}"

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


@dataclass(frozen=True)
class Comparison:
    """Our metrics minus those of another evaluation."""

    other: Source
    other_debias: float
    differences: dict[str, Difference]


@dataclass(frozen=True)
class TaskMetrics:
    """All that is said of one task."""

    task: Task
    protocol: Protocol
    source: Source
    metrics: dict[str, float]
    intervals: dict[str, Interval]
    missing: int
    empty: int
    comparison: Comparison | None = None
    threshold: Threshold | None = None  # the suggested `min_score`, on the val split only


@dataclass(frozen=True, eq=False)
class TaskEvaluation:
    figures: TaskMetrics
    recalls: Recalls

    @classmethod
    def of(cls, result: Result, protocol: Protocol, source: Source, seed: int) -> Self:
        spread = intervals(result.recalls, seed)
        figures = TaskMetrics(result.task, protocol, source, result.metrics, spread, result.missing, result.empty)
        threshold = result.of(TripleAP).curve().best_threshold() if protocol.split == "val" else None
        return cls(replace(figures, threshold=threshold), result.recalls)

    def compared(self, other: "TaskEvaluation", seed: int) -> Self:
        theirs = other.figures
        comparison = Comparison(theirs.source, theirs.protocol.debias, differences(self.recalls, other.recalls, seed))
        return replace(self, figures=replace(self.figures, comparison=comparison))


def load_evaluations(directory: Path) -> dict[Task, TaskEvaluation]:
    """The evaluation in `directory`; empty if there is none."""
    return {task: _load(path) for task in Task if (path := _path(directory, task)).is_file()}


def check_destination(directory: Path, protocol: Protocol) -> None:
    """Refuse to put other figures in the place of test figures."""
    if directory.exists() and not directory.is_dir():
        raise SgpError(f"run_dir={directory} is a file")
    for record in load_evaluations(directory).values():
        if record.figures.protocol.split == "test" != protocol.split:
            raise SgpError(f"{directory} holds test figures: give split={protocol.split} another run_dir")


def save_evaluations(directory: Path, records: Sequence[TaskEvaluation], vocabulary: Vocabulary) -> list[TaskMetrics]:
    """Write an evaluation, and return all that the directory now says.

    Other tasks that are there already stay if they have the same protocol and weights, and are removed if not.
    """
    ours = records[0].figures
    kept = {record.figures.task: record for record in records}
    for task, old in load_evaluations(directory).items():
        if (old.figures.protocol, old.figures.source.weights) == (ours.protocol, ours.source.weights):
            kept.setdefault(task, old)
    for record in records:
        arrays = {field.name: getattr(record.recalls, field.name) for field in fields(Recalls)}
        with atomic(_path(directory, record.figures.task)) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, summary=json.dumps(asdict(record.figures)), **arrays)
    everything = [kept[task] for task in Task if task in kept]
    write_json(directory / "metrics.json", _metrics_file(everything, vocabulary))
    for task in set(Task) - set(kept):
        _path(directory, task).unlink(missing_ok=True)
    return [record.figures for record in everything]


def _metrics_file(records: Sequence[TaskEvaluation], vocabulary: Vocabulary) -> dict[str, Any]:
    tasks = {record.figures.task: record.figures for record in records}
    content: dict[str, Any] = {task: dict.fromkeys(metric_names(task)) | of.metrics for task, of in tasks.items()}
    sources = {task: asdict(of.source) | {"missing": of.missing, "empty": of.empty} for task, of in tasks.items()}
    content["protocol"] = asdict(records[0].figures.protocol) | {"tasks": sources}
    content["intervals"] = {task: of.intervals for task, of in tasks.items()}
    content["per_predicate"] = {record.figures.task: per_predicate(record.recalls, vocabulary) for record in records}
    if thresholds := {task: asdict(of.threshold) for task, of in tasks.items() if of.threshold}:
        content["threshold"] = thresholds
    if comparisons := {task: asdict(of.comparison) for task, of in tasks.items() if of.comparison}:
        content["comparison"] = comparisons
    return content


def per_predicate(recalls: Recalls, vocabulary: Vocabulary) -> dict[str, dict[str, float | None]]:
    """For each predicate, its number of true relations and its terms of mR and ng-mR."""
    counts = np.bincount(recalls.predicate, minlength=len(vocabulary.predicates))[1:].tolist()
    columns = {"relations": counts} | {
        f"{prefix}R@{k}": recalls.per_predicate(f"{prefix}mR", k) for prefix in ("", "ng-") for k in KS
    }
    return {
        name: {key: values[index] for key, values in columns.items()}
        for index, name in enumerate(vocabulary.predicates[1:])
    }


def _path(directory: Path, task: Task) -> Path:
    return directory / f"recalls-{task}.npz"


def _load(path: Path) -> TaskEvaluation:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            values = {RELEASED_ARRAYS.get(name, name): array[()] for name, array in arrays.items()}
        return TaskEvaluation(typed(TaskMetrics, json.loads(values.pop("summary")), "summary"), Recalls(**values))
    except (BadZipFile, EOFError, KeyError, TypeError, ValueError, SgpError) as error:
        raise SgpError(f"{path} is damaged: delete it, and evaluate again") from error
