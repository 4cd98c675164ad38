"""Precision, recall and F1 of the final graphs, and how far their scores can be trusted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sgp.evaluation.final_graph import Calibration, FinalGraphs, final_graphs
from sgp.evaluation.matching import MIN_IOU, UNMATCHED, Matcher, equal_keys, iou, one_to_one
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.evaluation.recalls import Interval, draws, middle
from sgp.graph import Floats, Ints, Task, expand

FINAL_METRICS = ("precision", "recall", "F1", "node-F1", "exact")
BINS = 10  # of equal width, for the calibration error
RIGHT, PREDICTED, TRUE = range(3)  # what is counted, of nodes or of edges

ClassMetrics = dict[str, int | float | None]


@dataclass(frozen=True, eq=False)
class FinalMatches:
    """One batch's final graphs beside the truth. Whatever looks at their errors starts from `of`.

    By falling score, each node and each edge takes the true one that it overlaps most, among those still free.
    """

    full: Matcher  # of the whole ranking
    graphs: FinalGraphs  # with the rows that they have in `full.ranking`
    final: Matcher  # of `graphs.ranking`

    @classmethod
    def of(cls, batch: Matcher, calibration: Calibration) -> Self:
        graphs = final_graphs(batch.ranking, calibration, batch.truth.vocabulary)
        return cls(batch, graphs, Matcher(batch.truth, batch.images, graphs.ranking))

    @cached_property
    def edges(self) -> Ints:
        """[t] each edge's row of `truth.relations`, or UNMATCHED. Of a true edge's copies, it is the first."""
        count = len(self.graphs.entries)
        found = self.final.matches(np.arange(count))
        hits = found.where(found.hit & self.final.truth.distinct_relations[found.rows])
        return one_to_one(hits.entries, hits.rows, np.lexsort((hits.rows, -hits.overlap, hits.entries)), count)

    @cached_property
    def nodes(self) -> Ints:
        """[n] each node's row of `truth.boxes`, or UNMATCHED."""
        truth, images, final = self.final.truth, self.final.images, self.graphs.ranking
        graph, rows = expand(truth.box_starts[images], truth.box_counts[images])
        labels = len(truth.vocabulary.labels)
        nodes, same = equal_keys(final.box_graph * labels + final.labels, graph * labels + truth.labels[rows])
        overlap = iou(final.boxes[nodes], truth.boxes[rows[same]])
        order = np.lexsort((same, -overlap, nodes, -final.label_scores[nodes]))
        return one_to_one(nodes, rows[same], order[overlap[order] >= MIN_IOU], len(final.boxes))

    @cached_property
    def missed(self) -> Ints:
        """The rows of `truth.relations` that no edge found, without copies."""
        rows = self.final.true_rows[1]
        return np.setdiff1d(rows[self.final.truth.distinct_relations[rows]], self.edges)


class F1(Metric):
    """Pooled over all images."""

    needs_relations, needs_calibration = False, True

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        assert benchmark.calibration is not None
        truth, names, self.calibration = self.truth, self.truth.vocabulary, benchmark.calibration
        edges = truth.distinct_relations
        # Each is [3, K]: the RIGHT, the PREDICTED and the TRUE ones.
        self.edges_by_image = _true_counts(truth.relation_graph[edges], len(truth))
        self.nodes_by_image = _true_counts(np.repeat(np.arange(len(truth)), truth.box_counts), len(truth))
        self.edges_by_predicate = _true_counts(truth.relations[edges, 2], len(names.predicates))
        self.nodes_by_label = _true_counts(truth.labels, len(names.labels))
        self.bins = np.zeros((3, BINS))  # by score: the right edges, all edges, and the sum of their scores

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        return list(FINAL_METRICS)

    def add(self, batch: Matcher) -> None:
        matches = FinalMatches.of(batch, self.calibration)
        final, scores = matches.graphs.ranking, matches.final.scores
        edges, nodes = matches.edges != UNMATCHED, matches.nodes != UNMATCHED
        _count(self.edges_by_image, batch.images[final.relation_graph], edges)
        _count(self.nodes_by_image, batch.images[final.box_graph], nodes)
        _count(self.edges_by_predicate, final.relations[:, 2], edges)
        _count(self.nodes_by_label, final.labels, nodes)
        bins = (scores * BINS).astype(int).clip(max=BINS - 1)
        self.bins += [np.bincount(bins, weights, BINS) for weights in (edges, None, scores)]

    def result(self) -> dict[str, float]:
        return {name: float(values[0]) for name, values in self._weighted(np.ones((len(self.truth), 1))).items()}

    def intervals(self, seed: int) -> dict[str, Interval]:
        blocks = [self._weighted(weights) for weights in draws(len(self.truth), seed)]
        return {name: middle(np.concatenate([block[name] for block in blocks])) for name in blocks[0]}

    def calibration_error(self) -> float | None:
        """In points: the mean gap between the edges' scores and the share that is right. None without an edge."""
        right, edges, scores = self.bins
        return 100 * float(np.abs(right - scores).sum() / edges.sum()) if edges.any() else None

    def per_predicate(self) -> dict[str, ClassMetrics]:
        return dict(zip(self.truth.vocabulary.predicates[1:], _by_class(self.edges_by_predicate)[1:], strict=True))

    def per_label(self) -> dict[str, ClassMetrics]:
        """Of the nodes."""
        return dict(zip(self.truth.vocabulary.labels, _by_class(self.nodes_by_label), strict=True))

    def _weighted(self, weights: Floats) -> dict[str, Floats]:
        """[B] of each metric, when the images count `weights` [G, B] times."""
        edges, nodes = self.edges_by_image, self.nodes_by_image
        metrics = {"node-F1": _rates(nodes @ weights)["F1"]}
        if not len(self.truth.relations):
            return metrics
        exact = (edges == edges[RIGHT]).all(0) & (nodes == nodes[RIGHT]).all(0)
        return _rates(edges @ weights) | metrics | {"exact": 100 * (exact @ weights) / len(exact)}


def _true_counts(classes: Ints, size: int) -> Ints:
    return np.vstack([np.zeros((2, size), np.int64), np.bincount(classes, minlength=size)])


def _count(counts: Ints, classes: Ints, right: NDArray[np.bool_]) -> None:
    np.add.at(counts[RIGHT], classes[right], 1)
    np.add.at(counts[PREDICTED], classes, 1)


def _rates(counts: Floats | Ints) -> dict[str, Floats]:
    """A share of nothing is 0."""
    right, predicted, true = counts
    wholes = {"precision": predicted, "recall": true, "F1": (predicted + true) / 2}
    return {name: 100 * right / whole.clip(min=0.5) for name, whole in wholes.items()}


def _by_class(counts: Ints) -> list[ClassMetrics]:
    """A share of nothing is None."""
    rates, (_, predicted, true) = _rates(counts), counts
    defined = {"precision": predicted, "recall": true, "F1": predicted + true}
    return [
        {"predicted": count} | {name: float(rates[name][k]) if defined[name][k] else None for name in rates}
        for k, count in enumerate(predicted.tolist())
    ]
