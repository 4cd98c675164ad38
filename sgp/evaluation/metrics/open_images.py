"""The Open Images relationship benchmark, as the evaluation code of RelDN and BGNN defines it."""

import numpy as np

from sgp.evaluation.matching import MIN_IOU, Matcher, iou
from sgp.evaluation.metrics.average_precision import PrecisionRecall, true_positives
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.evaluation.ranking import TOP
from sgp.graph import Floats, Task

SOURCE = "open_images"
PREDICATES_PER_PAIR = 2
MIN_SCORE = 1e-5
RECALL_AT = 50


class OpenImagesScore(Metric):
    """An image's list has two predicates for each pair, and is cut at 100.

    wmAP is each predicate's AP, weighted by its share of the true relations. For `rel` both boxes must overlap the
    true ones; for `phr`, the box that encloses them. Recall is pooled over the images.
    """

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        truth = self.truth
        shape = len(truth), TOP  # by image and rank
        self._scores, self._predicates = np.zeros(shape), np.zeros(shape, np.int32)
        self._correct = {"wmAP_rel": np.zeros(shape, bool), "wmAP_phr": np.zeros(shape, bool)}
        self._found = np.zeros(len(truth.relations), bool)

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        return [f"micro-R@{RECALL_AT}", "wmAP_rel", "wmAP_phr", "score_wtd"] if source == SOURCE else []

    def add(self, batch: Matcher) -> None:
        ranking, images = batch.ranking, batch.images[batch.ranking.relation_graph]
        pair = batch.ends @ np.array([len(ranking.boxes), 1])
        order = np.lexsort((~ranking.best, pair))  # stable, so each pair's other entries stay in their order
        rank_in_pair = np.empty_like(order)
        rank_in_pair[order] = np.arange(len(order)) - pair[order].searchsorted(pair[order])
        ranks = batch.ranks((rank_in_pair < PREDICATES_PER_PAIR) & (batch.scores > MIN_SCORE))

        entries = np.flatnonzero(ranks < TOP)
        self._scores[images[entries], ranks[entries]] = batch.scores[entries]
        self._predicates[images[entries], ranks[entries]] = ranking.relations[entries, 2]
        relations = batch.matches(entries)
        self._found[relations.rows[relations.hit & (ranks[relations.entries] < RECALL_AT)]] = True
        phrases = relations._replace(overlap=iou(*map(_enclosing, batch.boxes(relations.entries, relations.rows))))
        for name, matches in (("wmAP_rel", relations), ("wmAP_phr", phrases)):
            # The benchmark's AP needs an IoU above 0.5, though its recall accepts 0.5 itself.
            correct = true_positives(matches.where(matches.same_predicate & (matches.overlap > MIN_IOU)))
            self._correct[name][images[correct], ranks[correct]] = True

    def result(self) -> dict[str, float]:
        recall, weighted = 100 * float(self._found.mean()), dict.fromkeys(self._correct, 0.0)
        for predicate, count in zip(*np.unique(self.truth.relations[:, 2], return_counts=True), strict=True):
            listed = self._predicates == predicate
            for name, correct in self._correct.items():
                curve = PrecisionRecall.of(self._scores[listed], correct[listed], count)
                weighted[name] += curve.average_precision() * int(count) / len(self.truth.relations)
        score = 0.2 * recall + 0.4 * weighted["wmAP_rel"] + 0.4 * weighted["wmAP_phr"]
        return {f"micro-R@{RECALL_AT}": recall, **weighted, "score_wtd": score}


def predicates_per_pair(source: str) -> int:
    """How many predicates of each pair a ranking must keep, for the metrics of data from `source`."""
    return PREDICATES_PER_PAIR if source == SOURCE else 1


def _enclosing(boxes: Floats) -> Floats:
    """[M, 4] from [M, 2, 4]."""
    return np.hstack([boxes[:, :, :2].min(1), boxes[:, :, 2:].max(1)])
