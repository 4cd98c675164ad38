"""One rule for each fault in boxes and relations, whatever the source. No box is ever dropped."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sgp.data.preprocess.source import Advice, PreprocessStats
from sgp.errors import SgpError, first_few
from sgp.graph import MAX_BOXES, Floats, Graphs, starts

MISSING_BOX = -1  # what a reader puts for the end of a relation that it cannot find


def sanitize(graphs: Graphs, split: str, stats: PreprocessStats, advice: Advice) -> Graphs:
    _refuse_unusable(graphs, split)
    boxes = _sanitize_boxes(graphs, split, stats)
    graphs = replace(_drop_loose_relations(graphs, split, stats, advice), boxes=boxes)
    subjects, objects = graphs.relation_ends.T
    rows = (subjects * MAX_BOXES + graphs.relations[:, 1]) * len(graphs.vocabulary.predicates) + graphs.relations[:, 2]
    stats.add("relations from a box to itself (kept)", split, np.count_nonzero(subjects == objects))
    stats.add("relations that repeat an earlier row (kept)", split, len(rows) - len(np.unique(rows)))
    if len(rows):
        stats.add("images without a relation (kept)", split, np.count_nonzero(graphs.relation_counts == 0))
    return graphs


def loose_relations(graphs: Graphs) -> np.ndarray:
    """[T] whether a relation cites a box that its image does not have."""
    ends = graphs.relations[:, :2]
    return np.asarray(((ends < 0) | (ends >= graphs.box_counts[graphs.relation_graph, None])).any(1))


def refuse_crowded(image_id: str, boxes: int, limit: int = MAX_BOXES) -> None:
    if boxes > limit:
        raise SgpError(f"image {image_id} has {boxes:,} boxes, past the limit of {limit:,}")


def _refuse_unusable(graphs: Graphs, split: str) -> None:
    if repeated := [image_id for image_id, count in Counter(graphs.image_ids).items() if count > 1]:
        raise SgpError(f"the {split} split lists an image id twice: {first_few(repeated)}")
    for index in np.flatnonzero(graphs.box_counts > MAX_BOXES).tolist():
        refuse_crowded(graphs.image_ids[index], graphs.box_counts[index])
    if len(graphs.boxes) and 0 < graphs.boxes.max() <= 2 and (graphs.boxes % 1).any():
        raise SgpError(f"the {split} boxes look like fractions of the image's size; they must be in pixels")


def _sanitize_boxes(graphs: Graphs, split: str, stats: PreprocessStats) -> Floats:
    first, second = graphs.boxes[:, :2], graphs.boxes[:, 2:]  # [N, 2] each
    stats.add("boxes of negative size (corners put in order)", split, (second < first).any(1).sum())
    low, high = np.minimum(first, second), np.maximum(first, second)

    limits = np.repeat(np.where(graphs.sizes > 0, graphs.sizes, np.inf), graphs.box_counts, axis=0)
    stats.add("boxes that reach outside the image (clipped)", split, ((low < 0) | (high > limits)).any(1).sum())
    low, high = low.clip(0, limits), high.clip(0, limits)

    thin = high - low < 1
    stats.add("boxes under one pixel wide or high (widened to one)", split, thin.any(1).sum())
    low = np.where(thin, np.minimum(low, limits - 1), low)
    return np.hstack([low, np.where(thin, low + 1, high)], dtype=np.float32)


def _drop_loose_relations(graphs: Graphs, split: str, stats: PreprocessStats, advice: Advice) -> Graphs:
    kept = ~loose_relations(graphs)
    stats.lose_relations("relations to a missing box (dropped)", split, np.count_nonzero(~kept), advice.relations)
    counts = np.bincount(graphs.relation_graph[kept], minlength=len(graphs))
    return replace(graphs, relations=graphs.relations[kept], relation_starts=starts(counts))
