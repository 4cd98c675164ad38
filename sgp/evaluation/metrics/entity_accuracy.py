"""The share of annotated boxes that get the right label."""

import numpy as np

from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.graph import UNKNOWN, Task, expand


class EntityAccuracy(Metric):
    needs_relations = False

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        self.predicted_labels = np.full(len(self.truth.labels), UNKNOWN)

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        return [] if task == Task.SGDET else ["entity_accuracy"]

    def add(self, batch: Matcher) -> None:
        _, rows = expand(self.truth.box_starts[batch.images], np.diff(batch.ranking.box_starts))
        self.predicted_labels[rows] = batch.ranking.labels

    def result(self) -> dict[str, float]:
        return {"entity_accuracy": 100 * float((self.predicted_labels == self.truth.labels).mean())}
