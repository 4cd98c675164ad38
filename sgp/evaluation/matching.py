"""Matching ranked predictions with the truth. Every metric reads a batch through `Matcher`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgp.evaluation.ranking import TOP, Ranking
from sgp.graph import Floats, Graphs, Ints, expand, starts

MIN_IOU = 0.5
MISSED = np.iinfo(np.int16).max  # in place of a rank
UNMATCHED = -1  # in place of a row of the truth


class Matches(NamedTuple):
    """Entries of a ranking, each beside a true relation of its image that has the same two labels. By rising entry."""

    entries: Ints  # [M] rows of the ranking's relations
    rows: Ints  # [M] rows of the truth's relations
    overlap: Floats  # [M] the lesser of the subject's IoU and the object's
    same_predicate: NDArray[np.bool_]  # [M]

    @property
    def hit(self) -> NDArray[np.bool_]:
        """[M] whether the entry finds the true relation, by the protocol of Tang's Scene-Graph-Benchmark."""
        return self.same_predicate & (self.overlap >= MIN_IOU)

    def where(self, selection: NDArray[np.bool_] | Ints) -> "Matches":
        return Matches(
            self.entries[selection], self.rows[selection], self.overlap[selection], self.same_predicate[selection]
        )


@dataclass(frozen=True, eq=False)
class Matcher:
    """One batch of predicted graphs beside its truth. An entry is one of the T rows of `ranking.relations`."""

    truth: Graphs  # the whole split
    images: Ints  # [G] each graph's index in `truth`
    ranking: Ranking

    @property
    def ends(self) -> Ints:
        """[T, 2] each entry's subject and object, as rows of `ranking.boxes`."""
        return self.ranking.ends

    @cached_property
    def scores(self) -> Floats:
        """[T] subject score x object score x P(predicate | pair)."""
        label_scores = self.ranking.label_scores.astype(np.float64)
        return label_scores[self.ends[:, 0]] * label_scores[self.ends[:, 1]] * self.ranking.relation_scores

    @cached_property
    def true_rows(self) -> tuple[Ints, Ints]:
        """The batch's true relations: each one's graph in the ranking, and its row of `truth.relations`."""
        return expand(self.truth.relation_starts[self.images], self.truth.relation_counts[self.images])

    @cached_property
    def constrained_ranks(self) -> Ints:
        """[T] `ranks` under the graph constraint."""
        return self.ranks(self.ranking.best)

    def ranks(self, listed: NDArray[np.bool_]) -> Ints:
        """[T] each entry's rank among the `listed` ones of its image, or MISSED if it is not in their first TOP."""
        before = starts(listed.astype(np.int64))
        rank = before[:-1] - before[self.ranking.relation_starts][self.ranking.relation_graph]
        return np.where(listed & (rank < TOP), rank, MISSED).astype(np.int16)

    def matches(self, entries: Ints) -> Matches:
        """Compare the `entries` [E], in rising order, with the true relations that have their labels."""
        truth, ranking, (graph, rows) = self.truth, self.ranking, self.true_rows
        count = len(truth.vocabulary.labels)
        labels, true_labels = ranking.labels[self.ends[entries]], truth.triples[rows]
        left, right = equal_keys(
            (ranking.relation_graph[entries] * count + labels[:, 0]) * count + labels[:, 1],
            (graph * count + true_labels[:, 0]) * count + true_labels[:, 1],
        )
        entries, rows = entries[left], rows[right]
        overlap = iou(*self.boxes(entries, rows)).min(1)
        return Matches(entries, rows, overlap, ranking.relations[entries, 2] == truth.relations[rows, 2])

    def boxes(self, entries: Ints, rows: Ints) -> tuple[Floats, Floats]:
        """Two [M, 2, 4]: the subject's and the object's box of entries, and of true relations."""
        return self.ranking.boxes[self.ends[entries]], self.truth.boxes[self.truth.relation_ends[rows]]


def iou(first: Floats, second: Floats) -> Floats:
    """Of boxes [..., 4] that broadcast. Both end pixels count, so a side is x2 - x1 + 1."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2]) + 1
    shared = sides.clip(min=0).prod(-1)
    areas = sum((box[..., 2:] - box[..., :2] + 1).prod(-1) for box in (first, second))
    return shared / (areas - shared)


def one_to_one(ours: Ints, theirs: Ints, order: Ints, count: int) -> Ints:
    """[count] each one's partner, or UNMATCHED, if the candidate pairs [M] are taken in `order` while both are free."""
    partners, ours, theirs = np.full(count, UNMATCHED), ours[order], theirs[order]
    while len(ours):  # a pair that comes first for both of its members is sure to be taken
        taken = np.intersect1d(np.unique(ours, return_index=True)[1], np.unique(theirs, return_index=True)[1])
        partners[ours[taken]] = theirs[taken]
        free = (partners[ours] == UNMATCHED) & ~np.isin(theirs, theirs[taken])
        ours, theirs = ours[free], theirs[free]
    return partners


def equal_keys(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Every (i, j) with left[i] == right[j], by rising i."""
    order = right.argsort()
    low, high = right[order].searchsorted(left, "left"), right[order].searchsorted(left, "right")
    i, j = expand(low, high - low)
    return i, order[j]
