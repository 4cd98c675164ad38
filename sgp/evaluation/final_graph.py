"""From a ranking to the final graphs: one node for each object, calibrated scores, and only what passes the thresholds.

An edge's score is still subject x object x relation. Once calibrated, a node's score is the chance that it is right,
and the product is the chance that the edge is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat
from scipy.special import expit, logit

from sgp.evaluation.matching import iou
from sgp.evaluation.ranking import Ranking, rank_graphs
from sgp.graph import Floats, Ints, SceneGraph, Vocabulary, expand, starts

BOXES_AT_ONCE = 4096  # each is compared with up to 500 others
NEAR_ZERO = 1e-7  # single precision tells no nearer probability from 1


@dataclass(frozen=True)
class Platt:
    """Platt scaling of a probability's logit, with an offset for each label or predicate."""

    slope: FiniteFloat
    bias: FiniteFloat
    offsets: dict[str, FiniteFloat] = field(default_factory=dict)

    def __call__(self, scores: Floats, classes: Ints, names: Sequence[str]) -> Floats:
        offsets = np.array([self.offsets.get(name, 0) for name in names])
        return expit(self.slope * logits(scores) + self.bias + offsets[classes]).astype(np.float32)


@dataclass(frozen=True)
class Calibration:
    """All that decides a task's final graphs. The defaults change nothing but to keep one predicate for each pair."""

    min_score: FiniteFloat = 0  # of an edge
    min_node_score: FiniteFloat = 0
    edges: Platt | None = None  # of P(predicate | pair); None: the scores are not calibrated
    nodes: Platt | None = None
    max_overlap: FiniteFloat = 1  # two boxes with a higher IoU are one object, unless their labels are `overlapping`
    overlapping: tuple[tuple[str, str], ...] = ()  # such as a person and a shirt
    one_per_pair: bool = True

    def with_min_score(self, min_score: float | None) -> Self:
        return self if min_score is None else replace(self, min_score=min_score)


AS_GIVEN = Calibration(one_per_pair=False)  # for graphs that someone else made


@dataclass(frozen=True, eq=False)
class FinalGraphs:
    """A batch's final graphs, and where they are in the full ranking of N boxes and T entries."""

    ranking: Ranking  # n nodes, in the full ranking's order, and t edges, the best first; the scores are calibrated
    box_rows: Ints  # [n] each node's row among the N
    entries: Ints  # [t] each edge's row among the T
    duplicates: NDArray[np.bool_]  # [N] left out for a better box on the same object; any other was too weak


def final_graphs(ranking: Ranking, calibration: Calibration, vocabulary: Vocabulary) -> FinalGraphs:
    duplicates, node_scores = _duplicates(ranking, calibration, vocabulary), ranking.label_scores
    if calibration.nodes:  # a label that was given stays certain
        node_scores = np.where(node_scores < 1, calibration.nodes(node_scores, ranking.labels, vocabulary.labels), 1)
    is_node = ~duplicates & (node_scores >= calibration.min_node_score)

    entries = np.flatnonzero(is_node[ranking.ends].all(1))
    ends, relation_scores = ranking.ends[entries], ranking.relation_scores[entries]
    if calibration.edges:
        relation_scores = calibration.edges(relation_scores, ranking.relations[entries, 2], vocabulary.predicates)
    scores = node_scores[ends[:, 0]].astype(np.float64) * node_scores[ends[:, 1]] * relation_scores
    rows = np.flatnonzero(scores >= calibration.min_score)
    if calibration.edges or calibration.nodes:  # else they are in order already
        rows = rows[np.lexsort((-scores[rows], ranking.relation_graph[entries[rows]]))]
    if calibration.one_per_pair:
        rows = rows[np.sort(np.unique(ends[rows] @ np.array([len(is_node), 1]), return_index=True)[1])]

    entries, node_numbers = entries[rows], starts(is_node)
    box_starts, graph = node_numbers[ranking.box_starts], ranking.relation_graph[entries]
    final = Ranking(
        box_starts=box_starts,
        boxes=ranking.boxes[is_node],
        labels=ranking.labels[is_node],
        label_scores=node_scores[is_node],
        relation_starts=starts(np.bincount(graph, minlength=len(ranking))),
        relations=np.column_stack([node_numbers[ends[rows]] - box_starts[graph, None], ranking.relations[entries, 2]]),
        relation_scores=relation_scores[rows],
        best=ranking.best[entries] | calibration.one_per_pair,
    )
    return FinalGraphs(final, np.flatnonzero(is_node), entries, duplicates)


def final_graph(graph: SceneGraph, calibration: Calibration) -> SceneGraph:
    """Of one predicted graph. Each node keeps its mask and its fields."""
    final = final_graphs(rank_graphs([graph]), calibration, graph.vocabulary)
    masks, fields = (each and [each[row] for row in final.box_rows] for each in (graph.segmentations, graph.fields))
    kept = final.ranking.graph(0, graph.vocabulary)
    return replace(kept, size=graph.size, segmentations=masks, fields=fields, is_final=True)


def logits(scores: Floats) -> Floats:
    return logit(scores.astype(np.float64).clip(NEAR_ZERO, 1 - NEAR_ZERO))


def overlapping_boxes(box_starts: Ints, boxes: Floats, above: float) -> Ints:
    """[M, 2] the pairs of one image's boxes whose IoU is `above` this, each once."""
    later = np.repeat(box_starts[1:], np.diff(box_starts)) - np.arange(len(boxes)) - 1
    found = [np.empty((0, 2), np.int64)]
    for rows in np.array_split(np.arange(len(boxes)), len(boxes) // BOXES_AT_ONCE + 1):
        first, second = expand(rows + 1, later[rows])
        found.append(np.column_stack([rows[first], second])[iou(boxes[rows[first]], boxes[second]) > above])
    return np.concatenate(found)


def _duplicates(ranking: Ranking, calibration: Calibration, vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """[N] non-maximum suppression across labels."""
    duplicates = np.zeros(len(ranking.boxes), bool)
    if calibration.max_overlap >= 1:
        return duplicates
    pairs = overlapping_boxes(ranking.box_starts, ranking.boxes, calibration.max_overlap)
    rank = np.argsort(-ranking.label_scores, kind="stable").argsort()
    pairs = np.take_along_axis(pairs, rank[pairs].argsort(1), 1)
    allowed, names = set(calibration.overlapping), [vocabulary.labels[label] for label in ranking.labels.tolist()]
    for better, worse in pairs[rank[pairs[:, 0]].argsort()].tolist():
        if not duplicates[better] and allowed.isdisjoint(
            [(names[better], names[worse]), (names[worse], names[better])]
        ):
            duplicates[worse] = True
    return duplicates
