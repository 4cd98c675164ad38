"""Annotated relations that a run would change, and likely ones that no annotation has."""

from collections.abc import Iterator, Sequence
from heapq import nlargest

import numpy as np

from sgp.apps.review.findings import LIKELY, Check, Finding
from sgp.batch import Batch, pair_position
from sgp.data.store import Store
from sgp.graph import Floats, Graphs, Ints, SceneGraph, Task
from sgp.models.network import SceneGraphNet
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches
from sgp.runs.split_inputs import SplitInputs, check_vocabulary

BATCH_SIZE = 32
NEGLIGIBLE = 1e-3  # added to a relation's probability, so that rare predicates do not lead the doubtful ones
MIN_DOUBT = 0.9
MAX_HABIT = 0.2  # of a predicate's other relations; a run that would mend more of them in the same way is at fault
SWAP, CHANGE, REMOVE = range(3)  # in the order in which they are tried
MIN_PROBABILITIES = (LIKELY, 0.7, 0.9)  # for each of those to be suggested


def pair_probabilities(inputs: SplitInputs) -> Iterator[tuple[int, Floats]]:
    """Each image's index with P(predicate | pair) as [P, R], given its annotated boxes and labels."""

    def probabilities(batch: Batch) -> Floats:
        return inputs.net(batch)[1].predicates.exp().cpu().numpy()

    check_vocabulary(inputs.net.vocabulary, inputs.store)
    loader = inputs.loader()
    for images, p in map_batches(probabilities, loader, Task.PREDCLS, inputs.runtime, BATCH_SIZE, title="review"):
        counts = loader.box_counts[images]
        yield from zip(images.tolist(), np.split(p, np.cumsum(counts * (counts - 1))[:-1]), strict=True)


def alternatives(graph: SceneGraph, p: Floats) -> tuple[Ints, Floats]:
    """For each distinct relation between two boxes: [T, 4] it and the likeliest other predicate, and [T, 4] the
    probabilities of it as given, swapped, changed to that predicate, and removed. What is annotated already has 0.
    """
    relations = np.unique(graph.relations[graph.relations[:, 0] != graph.relations[:, 1]], axis=0)
    s, o, predicate = relations.T
    pair, reverse = (pair_position(*ends, np.array(len(graph.boxes))) for ends in ((s, o), (o, s)))
    others = p.copy()
    others[:, 0] = others[pair, predicate] = 0
    swapped, changed, removed = others[reverse, predicate], others[pair].max(1), p[pair, 0] * p[reverse, 0]
    rows = np.column_stack([relations, others[pair].argmax(1)])
    return rows, np.column_stack([p[pair, predicate], swapped, changed, removed])


def doubt(as_given: Floats, other: Floats) -> Floats:
    """From 0 to 1: the other form's share of the two probabilities. It is a half where both are negligible."""
    return (other + NEGLIGIBLE) / (as_given + other + 2 * NEGLIGIBLE)


def likely_mistakes(predicates: Ints, p: Floats) -> tuple[Ints, Ints]:
    """The rows of `alternatives` [T, 4] that are likely to be wrong, and the action for each.

    A run would swap about half of the relations of a symmetric predicate, change most of a rare one, and remove most of
    one that annotators often skip. Such habits say nothing about one relation.
    """
    as_given, others = p[:, :1], p[:, 1:]
    preferred = others > as_given
    totals = np.column_stack([np.bincount(predicates, column) for column in preferred.T])
    is_habit = totals[predicates] - 1 > MAX_HABIT * (np.bincount(predicates)[predicates, None] - 1)
    likely = (others >= MIN_PROBABILITIES) & (doubt(as_given, others) >= MIN_DOUBT) & ~is_habit
    rows = np.flatnonzero(likely.any(1))
    return rows, likely[rows].argmax(1)


def relation_findings(
    store: Store, splits: Sequence[str], net: SceneGraphNet, runtime: Runtime, top: int
) -> list[Finding]:
    """The `top` annotated relations that the model doubts most, and the `top` that it is surest are missing."""
    doubtful: list[Finding] = []
    missing: list[Finding] = []
    for split in splits:
        graphs, by_image = store.split(split), {}
        for image, p in pair_probabilities(SplitInputs(net, store, split, runtime)):
            by_image[image] = alternatives(graphs[image], p)
            missing += _missing(graphs[image], p, split, image)
        doubtful += _doubtful(graphs, split, by_image) if by_image else ()
    return [each for findings in (doubtful, missing) for each in nlargest(top, findings, lambda each: each.score)]


def _doubtful(graphs: Graphs, split: str, by_image: dict[int, tuple[Ints, Floats]]) -> Iterator[Finding]:
    images = np.repeat(list(by_image), [len(rows) for rows, _ in by_image.values()])
    relations, p = map(np.concatenate, zip(*by_image.values(), strict=True))
    for row, kind in zip(*likely_mistakes(relations[:, 2], p), strict=True):
        (*relation, other), image = relations[row].tolist(), int(images[row])
        graph, as_given, mended = graphs[image], p[row, 0], p[row, 1 + kind]
        action = {
            SWAP: f"Swap its ends: {_text(graph, relation[1], relation[0], relation[2])}",
            CHANGE: f"Change to “{graph.vocabulary.predicates[other]}”",
            REMOVE: "Remove it",
        }[kind]
        note = f"{mended:.0%} likely, against {as_given:.0%} as it is"
        yield _finding("doubtful_relation", graph, relation, split, image, doubt(as_given, mended), action, note)


def _missing(graph: SceneGraph, p: Floats, split: str, image: int) -> Iterator[Finding]:
    """The image's best relation between two boxes that no annotation joins, in either direction."""
    related = np.eye(len(graph.boxes), dtype=bool)
    pairs = np.argwhere(~related)
    related[graph.relations[:, 0], graph.relations[:, 1]] = True
    p = p[:, 1:] * ~(related | related.T)[pairs[:, 0], pairs[:, 1], None]
    if (best := p.max(initial=0)) >= LIKELY:
        pair, predicate = np.unravel_index(p.argmax(), p.shape)
        relation = [*pairs[pair].tolist(), int(predicate) + 1]
        yield _finding("missing_relation", graph, relation, split, image, best, "Add it", f"{best:.0%} likely")


def _text(graph: SceneGraph, subject: int, object: int, predicate: int) -> str:
    """Two boxes of one label are told apart by their numbers."""
    first, second = (graph.vocabulary.labels[graph.labels[end]] for end in (subject, object))
    if first == second:
        first, second = f"{first} {subject}", f"{second} {object}"
    return f"{first} {graph.vocabulary.predicates[predicate]} {second}"


def _finding(
    check: Check, graph: SceneGraph, relation: list[int], split: str, image: int, score: Floats, action: str, note: str
) -> Finding:
    ends, text = relation[:2], _text(graph, *relation)
    return Finding(check, split, image, text, float(score), note, tuple(ends), graph.boxes[ends].tolist(), action)
