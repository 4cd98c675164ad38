"""Carrying the truth over to detected boxes, so that a relation model can train on them."""

from dataclasses import replace

import numpy as np

from sgp.data.boxes import Boxes
from sgp.evaluation.matching import MIN_IOU, iou
from sgp.graph import UNKNOWN, Graphs, Ints, SceneGraph, starts
from sgp.progress import tqdm


def with_true_relations(detected: Boxes, truth: Graphs) -> Boxes:
    """A detected box that overlaps a true box of its own label, or has no label, inherits that box's relations."""
    pairs = tqdm(zip(detected.graphs, truth, strict=True), "matching", len(truth), leave=False, delay=2)
    relations = [_inherited(found, true) for found, true in pairs]
    graphs = replace(
        detected.graphs, relations=np.concatenate(relations), relation_starts=starts([*map(len, relations)])
    )
    return replace(detected, graphs=graphs, has_relations=truth.relation_counts > 0)


def _inherited(found: SceneGraph, true: SceneGraph) -> Ints:
    """[T, 3] the relations among the found boxes that the evaluator would count as right."""
    fits = (true.labels[:, None] == found.labels) | (found.labels == UNKNOWN)
    stands_for = (iou(true.boxes[:, None], found.boxes) >= MIN_IOU) & fits
    subjects, objects = stands_for[true.relations[:, 0]], stands_for[true.relations[:, 1]]  # [T, N] each
    row, subject, object_ = np.nonzero(subjects[:, :, None] & objects[:, None, :])
    return np.column_stack([subject, object_, true.relations[row, 2]])[subject != object_]
