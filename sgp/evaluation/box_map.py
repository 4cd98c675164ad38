"""Detection quality: COCO's average precision at IoU 0.5."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sgp.graph import Floats
from sgp.progress import tqdm


def box_map50(truth: Floats, detections: Floats) -> float:
    """In percent, over the labels in the truth. A row is image, label, x1, y1, x2, y2 and, for a detection, score."""
    labels = tqdm(np.unique(truth[:, 1]), "box mAP", unit="label", delay=2, leave=False)
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        # Label by label: pycocotools keeps a dict for every box and visits every image for every label.
        precisions = [_precision(truth[truth[:, 1] == c], detections[detections[:, 1] == c]) for c in labels]
    return 100 * float(np.mean(precisions))


def _precision(truth: Floats, detections: Floats) -> float:
    images = np.union1d(truth[:, 0], detections[:, 0]).astype(int).tolist()
    evaluation = COCOeval(_coco(truth, images), _coco(detections, images), "bbox")
    settings = evaluation.params
    settings.iouThrs, settings.maxDets, settings.areaRng = np.array([0.5]), [100], [[0, np.inf]]
    evaluation.evaluate()
    evaluation.accumulate()
    return float(evaluation.eval["precision"].mean())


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
