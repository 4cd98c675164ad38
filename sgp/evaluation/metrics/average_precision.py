"""Triple AP: the area under one precision-recall curve for all the predicted relations of a split."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sgp.evaluation.matching import Matcher, Matches
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.evaluation.ranking import TOP
from sgp.graph import Floats, Graphs, Ints, Task


@dataclass(frozen=True)
class Threshold:
    """A value of `min_score`, with the precision and the recall in percent of the relations that reach it."""

    min_score: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class PrecisionRecall:
    """A point for each distinct score of a true positive, from the highest down. Equal scores are kept together."""

    scores: Floats
    precision: Floats  # in percent
    recall: Floats  # in percent

    @classmethod
    def of(cls, scores: Floats, correct: NDArray[np.bool_], relations: int) -> Self:
        """From the predictions' scores, which of them are true positives, and the number of true relations."""
        rising, counts = np.unique(scores[correct], return_counts=True)
        thresholds = rising[::-1]
        found, kept = counts[::-1].cumsum(), len(scores) - np.sort(scores).searchsorted(thresholds)
        return cls(thresholds, 100 * found / kept, 100 * found / relations)

    def average_precision(self) -> float:
        """In percent. As in PASCAL VOC from 2010, a recall has the best precision at that recall or a higher one."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(np.diff(self.recall, prepend=0) @ envelope / 100)

    def best_threshold(self) -> Threshold | None:
        """The point with the highest F1; None if no prediction is right."""
        if not len(self.scores):
            return None
        best = (self.precision * self.recall / (self.precision + self.recall)).argmax()
        return Threshold(float(self.scores[best]), float(self.precision[best]), float(self.recall[best]))


class TripleAP(Metric):
    """Each image's constrained top 100, over all images. Copies of a true relation count as one."""

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        truth = self.truth
        self._scores = np.full((len(truth), TOP), np.nan)  # by image and rank
        self._correct = np.zeros((len(truth), TOP), bool)

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        return ["AP"]

    def add(self, batch: Matcher) -> None:
        ranks, images = batch.constrained_ranks, batch.images[batch.ranking.relation_graph]
        entries = np.flatnonzero(ranks < TOP)
        matches = batch.matches(entries)
        correct = true_positives(matches.where(matches.hit))
        self._scores[images[entries], ranks[entries]] = batch.scores[entries]
        self._correct[images[correct], ranks[correct]] = True

    def result(self) -> dict[str, float]:
        return {"AP": self.curve().average_precision()}

    def curve(self) -> PrecisionRecall:
        listed = ~np.isnan(self._scores)
        return PrecisionRecall.of(self._scores[listed], self._correct[listed], _distinct_relations(self.truth))


def true_positives(hits: Matches) -> Ints:
    """PASCAL VOC's rule: an entry claims the true relation that it overlaps most, and only the first claim counts.

    Among equal overlaps it claims the first row, so the copies of a true relation cannot be claimed as well.
    """
    order = np.lexsort((hits.rows, -hits.overlap, hits.entries))
    claims = hits.where(order[np.unique(hits.entries[order], return_index=True)[1]])
    return claims.entries[np.unique(claims.rows, return_index=True)[1]]


def _distinct_relations(truth: Graphs) -> int:
    """The number of true relations that differ in their image, a label, a box or the predicate."""
    boxes = truth.boxes[truth.relation_ends].reshape(-1, 8)
    rows = np.column_stack([truth.relation_graph, truth.triples, boxes]) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return len(set(map(bytes, np.ascontiguousarray(rows))))  # faster than np.unique along an axis
