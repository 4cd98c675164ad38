"""The quality of SGDet's boxes: COCO's average precision at IoU 0.5."""

import contextlib
import io
from statistics import fmean

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.graph import MAX_BOXES, Floats, Task
from sgp.progress import tqdm


class BoxMAP(Metric):
    """Over every image, and over the labels that the split has."""

    needs_relations = False

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        self._detections: list[Floats] = [np.empty((0, 7), np.float32)]  # image, label, x1, y1, x2, y2, score
        self.per_label: dict[int, float] = {}  # AP50 in percent, as of the last `result`

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        return ["mAP50"] if task == Task.SGDET else []

    def add(self, batch: Matcher) -> None:
        ranking = batch.ranking
        image = np.repeat(batch.images, np.diff(ranking.box_starts))
        rows = np.column_stack([image, ranking.labels, ranking.boxes, ranking.label_scores])
        self._detections.append(rows.astype(np.float32))

    def result(self) -> dict[str, float]:
        truth, found = self.truth, np.concatenate(self._detections)
        boxes = np.column_stack([np.repeat(np.arange(len(truth)), truth.box_counts), truth.labels, truth.boxes])
        labels = tqdm(np.unique(truth.labels).tolist(), "box mAP", unit="label", delay=2, leave=False)
        with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
            # Label by label: pycocotools keeps a dict for every box and visits every image for every label.
            self.per_label = {c: _precision(boxes[truth.labels == c], found[found[:, 1] == c]) for c in labels}
        return {"mAP50": fmean(self.per_label.values())}


def _precision(truth: Floats, detections: Floats) -> float:
    images = np.union1d(truth[:, 0], detections[:, 0]).astype(int).tolist()
    evaluation = COCOeval(_coco(truth, images), _coco(detections, images), "bbox")
    settings = evaluation.params
    settings.iouThrs, settings.maxDets, settings.areaRng = np.array([0.5]), [MAX_BOXES], [[0, np.inf]]
    evaluation.evaluate()
    evaluation.accumulate()
    return 100 * float(evaluation.eval["precision"].mean())


def _coco(rows: Floats, images: list[int]) -> COCO:
    annotations = [
        {
            "id": number,  # from 1: pycocotools reads a match with id 0 as no match
            "image_id": int(image),
            "category_id": 1,
            "bbox": [x1, y1, x2 - x1 + 1, y2 - y1 + 1],
            "area": (x2 - x1 + 1) * (y2 - y1 + 1),
            "iscrowd": 0,
            "score": score[0] if score else 1,
        }
        for number, (image, _, x1, y1, x2, y2, *score) in enumerate(rows.tolist(), 1)
    ]
    coco = COCO()
    coco.dataset = {"images": [{"id": i} for i in images], "categories": [{"id": 1}], "annotations": annotations}
    coco.createIndex()
    return coco
