"""Mean IoU of the masks of the Markov random field, beside the filled box and the field without its prior.

    python -m benchmarks.masks STORE [--split test] [--images N] [--sam FILE.json]

On a `shapes` store the reference is the true mask. On any other it is Segment Anything's mask for the same box, which
is a model's label and not the truth; `--sam` keeps those masks, since they are slow to make on a CPU.
"""

import argparse
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from sgp.apps.masks.mrf import Mask
from sgp.apps.masks.segmenters import SamMasks, mrf_masks, run_length
from sgp.data.images import load_image
from sgp.data.readers import shapes
from sgp.data.store import Store
from sgp.files import read_json, write_json
from sgp.graph import Floats, SceneGraph
from sgp.progress import tqdm


def true_masks(graph: SceneGraph) -> Iterator[Mask]:
    """The pixels that a generated shape covers at least half of."""
    for (x1, y1, x2, y2), label in zip(graph.boxes.astype(int).tolist(), graph.labels, strict=True):
        mask = np.zeros((shapes.SIZE, shapes.SIZE), bool)
        mask[y1:y2, x1:x2] = np.asarray(shapes.silhouette(shapes.LOOK_OF_LABEL[label], x2 - x1)) > 127
        yield mask


def filled_boxes(image: Image.Image, boxes: Floats) -> Iterator[Mask]:
    for x1, y1, x2, y2 in boxes.round().astype(int).clip(min=0):
        mask = np.zeros((image.height, image.width), bool)
        mask[y1:y2, x1:x2] = True
        yield mask


METHODS = {"filled box": filled_boxes, "field without its prior": partial(mrf_masks, beta=0), "field": mrf_masks}


def measure(store: Store, split: str, images: int | None, sam_file: Path | None, methods: dict = METHODS) -> None:
    """The intervals are paired with the field, over resamples of the images."""
    kept, sam = read_json(sam_file) if sam_file and sam_file.exists() else {}, cache(SamMasks)
    sums, spent, counts = {name: [] for name in methods}, dict.fromkeys(methods, 0.0), []
    examples = list(zip(store.split(split), store.image_paths(split), strict=True))[:images]
    for graph, path in tqdm(examples):
        image = load_image(path, upright=store.origin.upright)
        if graph.file not in kept:
            masks = true_masks(graph) if store.origin.source == "shapes" else sam()(image, graph.boxes)
            kept[graph.file] = list(map(run_length, masks))
            if sam_file:
                write_json(sam_file, kept)
        counts.append(len(graph.boxes))
        for name, method in methods.items():
            start = time.process_time()
            found = list(map(run_length, method(image, graph.boxes)))
            spent[name] += time.process_time() - start
            sums[name].append(np.trace(coco_mask.iou(found, kept[graph.file], [0] * len(found))))
    print(f"{len(counts)} images, {sum(counts)} boxes")
    drawn = np.random.default_rng(0).integers(len(counts), size=(1000, len(counts)))
    for name, values in sums.items():
        gains = np.subtract(sums["field"], values)[drawn].sum(1) / np.array(counts)[drawn].sum(1)
        low, high = np.percentile(gains, [2.5, 97.5])
        print(
            f"{name:<26}{sum(values) / sum(counts):.3f}   the field's lead [{low:+.3f}, {high:+.3f}]"
            f"   {1000 * spent[name] / sum(counts):.0f} CPU ms a box"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--images", type=int)
    parser.add_argument("--sam", type=Path)
    arguments = parser.parse_args()
    measure(Store.open(arguments.store), arguments.split, arguments.images, arguments.sam)
