"""The evaluator: a list of metrics that see the same batches. `docs/evaluation.md` defines each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.matching import MIN_IOU, Matcher, iou
from sgp.evaluation.metrics.average_precision import TripleAP
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.evaluation.metrics.box_map import BoxMAP
from sgp.evaluation.metrics.entity_accuracy import EntityAccuracy
from sgp.evaluation.metrics.f1 import F1
from sgp.evaluation.metrics.open_images import OpenImagesScore
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.ranking import Ranking
from sgp.evaluation.recalls import Recalls
from sgp.graph import Graphs, Ints, Task

__all__ = ["METRICS", "MIN_IOU", "Evaluator", "Result", "evaluate", "iou", "metric_names"]

# A new metric is a class in `metrics/` and an entry here. It then reaches metrics.json, the tables and validation.
METRICS: tuple[type[Metric], ...] = (Recall, F1, TripleAP, EntityAccuracy, BoxMAP, OpenImagesScore)

M = TypeVar("M", bound=Metric)


def metric_names(task: Task, source: str = "", *, final: bool = True) -> list[str]:
    """The metrics of a task, on data from a `source` (the value of `data=`), with or without the `final` graph's."""
    return [name for metric in METRICS if final or not metric.needs_calibration for name in metric.names(task, source)]


@dataclass(frozen=True, eq=False)
class Result:
    """One task's outcome on one split."""

    task: Task
    truth: Graphs
    metrics: dict[str, float]  # in percent; one that cannot be computed, such as zR without `train`, is left out
    missing: int  # images with a true box that were never added
    empty: int  # images with a true relation that were added without any
    accumulators: Sequence[Metric]  # for what lies behind the numbers, such as a precision-recall curve

    def of(self, kind: type[M]) -> M:
        return next(metric for metric in self.accumulators if isinstance(metric, kind))

    @cached_property
    def final(self) -> F1 | None:
        """None without a calibration."""
        return next((metric for metric in self.accumulators if isinstance(metric, F1)), None)

    @cached_property
    def recalls(self) -> Recalls | None:
        """None for a split that has boxes only."""
        return self.of(Recall).recalls() if len(self.truth.relations) else None


class Evaluator:
    """Scores images in any order. One that is never added counts as an empty graph.

    A split that has boxes and no relation gets only the box metrics.
    """

    def __init__(
        self,
        truth: Graphs,
        task: Task,
        train: Graphs | None = None,
        source: str = "",
        listed_predicates: Sequence[int] | None = None,
        metrics: Sequence[type[Metric]] = METRICS,
        calibration: Calibration | None = None,
    ) -> None:
        """`Benchmark` explains the arguments. `source` is the store's `origin.source`."""
        has_relations = len(truth.relations) > 0
        if not len(truth.boxes):
            raise SgpError("the split has no annotated box, so there is nothing to score")
        if task == Task.PREDCLS and not has_relations:
            raise SgpError("the split has no relation, so predcls has nothing to score: use task=sgcls or task=sgdet")
        self.truth, self.task = truth, task
        benchmark = Benchmark(truth, task, train, listed_predicates, calibration)
        kinds = [metric for metric in metrics if has_relations or not metric.needs_relations]
        kinds = [metric for metric in kinds if calibration or not metric.needs_calibration]
        self._metrics = [metric(benchmark) for metric in kinds if metric.names(task, source)]
        self._lengths = np.full(len(truth), -1)  # of each image's ranking; -1 until it is added

    @classmethod
    def of(cls, store: Store, split: str, task: Task, calibration: Calibration | None = None) -> "Evaluator":
        train, source = store.splits.get("train"), store.origin.source
        return cls(store.split(split), task, train, source, store.listed_predicates, calibration=calibration)

    def add(self, images: Ints, ranking: Ranking) -> None:
        """Score the graphs of `ranking` against the truth's graphs `images` [G]."""
        images, counts = np.asarray(images), np.diff(ranking.box_starts)
        if len(np.unique(images)) != len(ranking) or len(images) != len(ranking) or (self._lengths[images] >= 0).any():
            raise ValueError("each graph of a ranking needs an image of its own, which was not added before")
        if self.task != Task.SGDET and ((counts > 0) & (counts != self.truth.box_counts[images])).any():
            raise ValueError(f"in {self.task}, a graph has its image's annotated boxes, or none")
        self._lengths[images] = np.diff(ranking.relation_starts)
        batch = Matcher(self.truth, images, ranking)
        for metric in self._metrics:
            metric.add(batch)

    def result(self) -> Result:
        metrics = {name: value for metric in self._metrics for name, value in metric.result().items()}
        missing = int(((self._lengths == -1) & (self.truth.box_counts > 0)).sum())
        empty = int(((self._lengths == 0) & (self.truth.relation_counts > 0)).sum())
        return Result(self.task, self.truth, metrics, missing, empty, self._metrics)


def evaluate(
    store: Store,
    split: str,
    task: Task,
    rankings: Iterable[tuple[Ints, Ranking]],
    calibration: Calibration | None = None,
) -> Result:
    """Score batches of rankings, each with its images as indices of the split."""
    evaluator = Evaluator.of(store, split, task, calibration)
    for images, ranking in rankings:
        evaluator.add(images, ranking)
    return evaluator.result()
