"""Carrying the truth over to detected boxes, so that a relation model can train on them."""

from dataclasses import replace

import numpy as np

from sgp.data.boxes import Boxes
from sgp.evaluation.matching import MIN_IOU, iou
from sgp.graph import UNKNOWN, Graphs, Ints, SceneGraph, starts
from sgp.progress import tqdm


def with_true_relations(detected: Boxes, truth: Graphs) -> Boxes:
    """A detected box that overlaps a true box of its own label inherits that box's relations.

    A box without a label learns that of the true box that it overlaps most. Only the best-scored of such boxes
    inherits the relations, since the evaluator counts a second copy as wrong.
    """
    pairs = tqdm(zip(detected.graphs, truth, strict=True), "matching", len(truth), leave=False, delay=2)
    labels, relations = zip(*(_inherited(found, true) for found, true in pairs), strict=True)
    graphs = replace(
        detected.graphs, relations=np.concatenate(relations), relation_starts=starts([*map(len, relations)])
    )
    return replace(detected, graphs=graphs, has_relations=truth.relation_counts > 0, true_labels=np.concatenate(labels))


def _inherited(found: SceneGraph, true: SceneGraph) -> tuple[Ints, Ints]:
    """The labels [N] and the relations [T, 3] of the found boxes, which come best first."""
    overlap = iou(true.boxes[:, None], found.boxes)  # [true, found]
    is_closest = (overlap >= MIN_IOU) & (overlap == overlap.max(0, initial=0))
    labels = np.where(is_closest, true.labels[:, None], UNKNOWN).max(0, initial=UNKNOWN)
    is_first = is_closest & (is_closest.cumsum(1) == 1)
    fits = (overlap >= MIN_IOU) & (true.labels[:, None] == found.labels)
    stands_for = np.where(found.labels == UNKNOWN, is_first, fits)
    subjects, objects = stands_for[true.relations[:, 0]], stands_for[true.relations[:, 1]]  # [T, N] each
    row, subject, object_ = np.nonzero(subjects[:, :, None] & objects[:, None, :])
    return labels, np.column_stack([subject, object_, true.relations[row, 2]])[subject != object_]
