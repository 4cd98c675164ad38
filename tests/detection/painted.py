"""Stores of coloured rectangles, which a tiny detector learns in a few steps. A box's label is its colour."""

from dataclasses import replace

import numpy as np
from PIL import Image
from torch import from_numpy
from torchvision.ops import box_iou

from sgp.data.store import Origin, write_store
from sgp.graph import Graphs, SceneGraph, Vocabulary

VOCABULARY = Vocabulary.of(["red", "lime", "blue"], ["left of", "right of"])
WIDE = (96, 48)
TINY = ["backbone=tiny", "backbone.width=16", "logger=none", "trainer.batch_size=2", "trainer.learning_rate=0.01"]
TINY += ["augment=none"]  # these stores are learned by heart, in a few steps


def paint(graph):
    image = Image.new("RGB", graph.size)
    for box, label in zip(graph.boxes.round().astype(int).tolist(), graph.labels, strict=True):
        image.paste(VOCABULARY.labels[label], box)
    return image


def three_boxes(random):
    """Side by side on a wide image, in any order."""
    corners = np.stack([32 * np.arange(3) + random.integers(12, size=3), random.integers(28, size=3)], 1)
    boxes, relations = np.hstack([corners, corners + 20]).astype(np.float32), np.array([[0, 1, 1], [2, 1, 2]])
    return SceneGraph(VOCABULARY, boxes, random.permutation(3), relations, size=WIDE)


def painted_store(folder, make, suffix="png", **counts):
    """`make(random)` gives each graph, and `counts` are the splits' sizes."""
    (folder / "images").mkdir(parents=True)
    random, splits = np.random.default_rng(0), {}
    for split, count in counts.items():
        graphs = [make(random) for _ in range(count)]
        for index, graph in enumerate(graphs):
            name = f"{split}-{index}"
            graphs[index] = replace(graph, image_id=name, file=f"{name}.{suffix}")
            paint(graph).save(folder / "images" / graphs[index].file)
        splits[split] = Graphs.of(graphs[0].vocabulary, graphs)
    write_store(folder / "store.h5", graphs[0].vocabulary, splits, Origin("coco", "Painted"), folder / "images")
    return folder / "store.h5"


def share_found(graph, truth):
    """Of the true boxes: those that the graph has with their label, at an IoU of 0.5."""
    overlaps = box_iou(*(from_numpy(each.boxes).float() for each in (truth, graph))).numpy()
    return ((overlaps >= 0.5) & (truth.labels[:, None] == graph.labels)).any(1).mean()
