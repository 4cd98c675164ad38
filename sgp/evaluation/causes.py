"""Why the final graphs are wrong: one cause for each missed or false edge, after TIDE (Bolya et al., 2020).

An edge with a faulty box at either end takes that fault. Only one between two right boxes is the relation's fault.
E is the number of errors.
"""

from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sgp.evaluation.matching import MIN_IOU, UNMATCHED, equal_keys, iou
from sgp.evaluation.metrics.f1 import FinalMatches
from sgp.evaluation.ranking import Ranking
from sgp.graph import MAX_BOXES, Floats, Graphs, Ints, Task, Vocabulary, expand

NEAR_IOU = 0.1  # from here up to MIN_IOU, a box with the right label is misplaced
COMMONEST = 3  # labels or predicates that are named for a cause


class Cause(IntEnum):
    """Where several apply, the first counts."""

    NO_BOX = 0
    MISPLACED_BOX = 1
    WRONG_LABEL = 2
    DUPLICATE = 3
    WRONG_PREDICATE = 4
    WRONG_DIRECTION = 5
    LOW_SCORE = 6
    UNRELATED_PAIR = 7

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")

    @property
    def of_boxes(self) -> bool:
        return self <= Cause.DUPLICATE

    def classes(self, vocabulary: Vocabulary) -> tuple[str, ...]:
        """The names of what can be at fault."""
        return vocabulary.labels if self.of_boxes else vocabulary.predicates


RIGHT = len(Cause)  # in place of a box's fault


class Nodes(NamedTuple):
    """The final graphs' n nodes."""

    objects: Ints  # [n] the row of `truth.boxes` that each stands for, well or badly; or UNMATCHED
    faults: Ints  # [n] a Cause, or RIGHT

    @classmethod
    def of(cls, matches: FinalMatches, task: Task) -> Self:
        truth, final = matches.final.truth, matches.graphs.ranking
        if task != Task.SGDET:
            first = truth.box_starts[matches.full.images] - matches.full.ranking.box_starts[:-1]
            objects = matches.graphs.box_rows + first[final.box_graph]
            return cls(objects, np.where(final.labels == truth.labels[objects], RIGHT, Cause.WRONG_LABEL))
        objects, unmatched = matches.nodes.copy(), matches.nodes == UNMATCHED
        nodes, true, overlap, same_label = _beside_truth(matches, final, np.flatnonzero(unmatched))
        on_it = overlap >= MIN_IOU
        explanations = [
            (on_it & same_label, Cause.DUPLICATE),
            (on_it & ~np.isin(true, objects), Cause.WRONG_LABEL),
            ((overlap >= NEAR_IOU) & same_label, Cause.MISPLACED_BOX),
            (on_it, Cause.DUPLICATE),  # with another label
            (np.ones_like(on_it), Cause.NO_BOX),
        ]
        rank = np.argmax([applies for applies, _ in explanations], axis=0)
        order = np.lexsort((-overlap, rank))
        best = order[np.unique(nodes[order], return_index=True)[1]]
        faults = np.where(unmatched, Cause.NO_BOX, RIGHT)
        faults[nodes[best]] = np.array([cause for _, cause in explanations])[rank[best]]
        objects[nodes[best]] = np.where(faults[nodes[best]] == Cause.NO_BOX, UNMATCHED, true[best])
        return cls(objects, faults)


@dataclass(frozen=True, eq=False)
class Errors:
    """A batch's missed edges, and then its false ones."""

    missed: NDArray[np.bool_]  # [E]
    rows: Ints  # [E] of `truth.relations` if it is missed, else of the final graphs' relations
    images: Ints  # [E]
    causes: Ints  # [E]
    triples: Ints  # [E, 3] subject label, object label, predicate
    boxes: Floats  # [E, 2, 4]
    scores: Floats  # [E] NaN if it is missed
    at_fault: Ints  # [E] the true label of the faulty box, or its own if it is on nothing; else the predicate

    @classmethod
    def of(cls, matches: FinalMatches, task: Task) -> Self:
        truth, final, nodes = matches.final.truth, matches.graphs.ranking, Nodes.of(matches, task)
        missed, false = matches.missed, np.flatnonzero(matches.edges == UNMATCHED)
        true_ends, ends = truth.relation_ends[missed], final.ends[false]
        faults = np.vstack([_true_faults(matches, nodes, true_ends), nodes.faults[ends]])

        # Both kinds of edge as (subject, object, predicate), with rows of `truth.boxes` at their ends.
        predicted = np.column_stack([nodes.objects[final.ends], final.relations[:, 2]])
        rows = matches.final.true_rows[1]
        true = np.column_stack([truth.relation_ends[rows], truth.relations[rows, 2]])
        not_found = np.column_stack([true_ends, truth.relations[missed, 2]])
        of_missed = _edge_causes(not_found, predicted, predicted[false], predicted[false], Cause.LOW_SCORE)
        of_false = _edge_causes(predicted[false], true, not_found, true, Cause.UNRELATED_PAIR)
        causes = np.where(faults.min(1) == RIGHT, np.append(of_missed, of_false), faults.min(1))

        false_triples = np.column_stack([final.labels[ends], final.relations[false, 2]])
        triples, objects = (
            np.vstack([truth.triples[missed], false_triples]),
            np.vstack([true_ends, nodes.objects[ends]]),
        )
        labels = triples[:, :2].copy()
        labels[objects != UNMATCHED] = truth.labels[objects[objects != UNMATCHED]]
        return cls(
            missed=np.arange(len(causes)) < len(missed),
            rows=np.append(missed, false),
            images=np.append(truth.relation_graph[missed], matches.final.images[final.relation_graph[false]]),
            causes=causes,
            triples=triples,
            boxes=np.vstack([truth.boxes[true_ends], final.boxes[ends]]),
            scores=np.append(np.full(len(missed), np.nan), matches.final.scores[false]),
            at_fault=np.where(
                causes <= Cause.DUPLICATE, labels[np.arange(len(labels)), faults.argmin(1)], triples[:, 2]
            ),
        )


def _beside_truth(matches: FinalMatches, ranking: Ranking, boxes: Ints) -> tuple[Ints, Ints, Floats, NDArray[np.bool_]]:
    """Each of these boxes beside each true box of its image: their rows, their IoU, and whether their labels agree."""
    truth, images = matches.full.truth, matches.full.images[ranking.box_graph[boxes]]
    ours, true = expand(truth.box_starts[images], truth.box_counts[images])
    ours = boxes[ours]
    return ours, true, iou(ranking.boxes[ours], truth.boxes[true]), ranking.labels[ours] == truth.labels[true]


def _true_faults(matches: FinalMatches, nodes: Nodes, ends: Ints) -> Ints:
    """[M, 2] for rows of `truth.boxes`: the least fault among the nodes that stand for each."""
    faults = np.full(ends.size, int(Cause.NO_BOX))
    _, true, overlap, same_label = _beside_truth(
        matches, matches.full.ranking, np.flatnonzero(matches.graphs.duplicates)
    )
    ours, theirs = equal_keys(ends.ravel(), nodes.objects)
    np.maximum.at(faults, ours, nodes.faults[theirs])
    taken_for_another = np.isin(ends.ravel(), true[(overlap >= MIN_IOU) & same_label])
    return np.where((faults == Cause.NO_BOX) & taken_for_another, Cause.DUPLICATE, faults).reshape(-1, 2)


def _edge_causes(edges: Ints, others: Ints, unmatched: Ints, rivals: Ints, otherwise: Cause) -> Ints:
    """[M] for edges between right boxes, beside the other side's: all of them, the unmatched ones, and the `rivals`
    that may have been taken for them.
    """

    def among(ours: Ints, theirs: Ints) -> NDArray[np.bool_]:
        weights = np.array([MAX_BOXES * 2, 1, 2**44])[: ours.shape[1]]  # an edge's ends are under MAX_BOXES apart
        return np.isin(ours @ weights, theirs[(theirs != UNMATCHED).all(1), : len(weights)] @ weights)

    reverse = edges[:, [1, 0, 2]]
    explanations = [
        (among(edges, others), Cause.DUPLICATE),
        (among(edges[:, :2], unmatched), Cause.WRONG_PREDICATE),
        (among(reverse, rivals), Cause.WRONG_DIRECTION),
        (among(edges[:, :2], rivals) | among(reverse[:, :2], rivals), Cause.WRONG_PREDICATE),
    ]
    return np.select([applies for applies, _ in explanations], [cause for _, cause in explanations], otherwise)


@dataclass(frozen=True)
class CauseSummary:
    missed: int
    false: int
    F1_gain: float  # in points, if those missed edges were found and those false ones dropped
    recall_gain: float
    commonest: dict[str, int]  # the labels or predicates that are at fault most often


class CauseCounts:
    """Over a split."""

    def __init__(self, truth: Graphs) -> None:
        self.truth, self.edges = truth, 0
        self.counts = np.zeros((2, len(Cause)), np.int64)  # the false edges, and the missed ones
        self.at_fault: Counter[tuple[int, int]] = Counter()

    def add(self, errors: Errors, edges: int) -> None:
        """Of final graphs with this many `edges`."""
        self.edges += edges
        np.add.at(self.counts, (errors.missed.astype(int), errors.causes), 1)
        self.at_fault.update(zip(errors.causes.tolist(), errors.at_fault.tolist(), strict=True))

    def summary(self) -> dict[str, CauseSummary]:
        if not len(self.truth.relations):
            return {}
        (false, missed), names = self.counts, self.truth.vocabulary
        true = int(self.truth.distinct_relations.sum())
        right = true - missed.sum()
        gains = 200 * ((right + missed) / (true + self.edges + missed - false) - right / (true + self.edges))
        summaries, commonest = {}, sorted(self.at_fault.items(), key=lambda item: (-item[1], item[0]))
        for cause in Cause:
            classes = cause.classes(names)
            ranked = [(classes[index], count) for (of, index), count in commonest if of == cause]
            counts, recall_gain = (int(missed[cause]), int(false[cause])), float(100 * missed[cause] / true)
            summaries[cause.text] = CauseSummary(*counts, float(gains[cause]), recall_gain, dict(ranked[:COMMONEST]))
        return summaries
