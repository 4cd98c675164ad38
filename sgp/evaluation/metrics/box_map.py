"""The quality of SGDet's boxes."""

import numpy as np

from sgp.evaluation.box_map import box_map50
from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.graph import Floats, Task


class BoxMAP(Metric):
    """Over the images that have a true relation."""

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        self._detections: list[Floats] = [np.empty((0, 7), np.float32)]

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        return ["mAP50"] if task == Task.SGDET else []

    def add(self, batch: Matcher) -> None:
        ranking = batch.ranking
        image = np.repeat(batch.images, np.diff(ranking.box_starts))
        rows = np.column_stack([image, ranking.labels, ranking.boxes, ranking.label_scores]).astype(np.float32)
        self._detections.append(rows[self.truth.relation_counts[image] > 0])

    def result(self) -> dict[str, float]:
        truth = self.truth
        image = np.repeat(np.arange(len(truth)), truth.box_counts)
        boxes = np.column_stack([image, truth.labels, truth.boxes])[truth.relation_counts[image] > 0]
        return {"mAP50": box_map50(boxes, np.concatenate(self._detections))}
