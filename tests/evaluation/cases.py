"""Random truth and predictions that are rich in what evaluators get wrong: ties, duplicates and overlapping boxes."""

import numpy as np
import torch

from sgp.batch import Batch, Packing, Scores
from sgp.graph import UNKNOWN, Graphs, SceneGraph, Task, Vocabulary

VOCABULARY = Vocabulary.of(["man", "shirt", "café"], ["wearing", "has", "on", "of", "near"])


def random_boxes(random, count):
    """On a coarse grid, so that many overlap, some by exactly one half."""
    corners = random.integers(2, size=(count, 2)) * 5
    return np.hstack([corners, corners + random.choice([9, 14, 19], (count, 2))]).astype(np.float32)


def random_truth(random, images, most_boxes=14):
    graphs = []
    for index in range(images):
        count = int(random.integers(0 if index else 2, most_boxes + 1))
        rows = int(random.integers(0 if index else 1, 3 * count + 1))
        relations = np.column_stack([random.integers(max(count, 1), size=(rows, 2)), random.integers(1, 5, rows)])
        boxes, labels = random_boxes(random, count), random.integers(3, size=count)
        graphs.append(SceneGraph(VOCABULARY, boxes, labels, np.vstack([relations, relations[:2]]), image_id=str(index)))
    return Graphs.of(VOCABULARY, graphs)


def random_output(random, truth, task, ties):
    """One image's boxes, and log-probabilities for its entities and its pairs."""

    def logs(rows, columns):
        logits = random.integers(2, size=(rows, columns)) if ties else 3 * random.normal(size=(rows, columns))
        return torch.tensor(logits, dtype=torch.float32).log_softmax(1).numpy()

    boxes = random_boxes(random, random.integers(15)) if task == Task.SGDET else truth.boxes
    count = len(boxes)
    given = np.where(np.eye(3)[truth.labels], 0, -23).astype(np.float32)
    return boxes, given if task == Task.PREDCLS else logs(count, 3), logs(count * (count - 1), 6)


def packed(outputs):
    boxes, entities, predicates = (torch.from_numpy(np.concatenate(column)) for column in zip(*outputs, strict=True))
    packing = Packing.of([len(output[0]) for output in outputs])
    batch = Batch(packing, boxes, torch.ones(len(boxes), 2), torch.full((len(boxes),), UNKNOWN))
    return batch, Scores(entities, predicates)
