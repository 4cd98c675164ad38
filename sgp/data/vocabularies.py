"""Classes match by name: expressing graphs and stores in another vocabulary, and the names that it lacks."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import compress

import numpy as np

from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.graph import UNKNOWN, Graphs, Ints, SceneGraph, Vocabulary, starts
from sgp.graph_json import find_class, suggestion
from sgp.identity import identity

log = logging.getLogger(__name__)

ABSENT = -2  # the index of a name that the vocabulary lacks; UNKNOWN is a box that has no label at all
NAMES_LISTED = 20


class UnknownNames:
    """Looks names up, and collects those that the vocabulary lacks, so that one message can list them all."""

    def __init__(self, vocabulary: Vocabulary, *, drop: bool) -> None:
        self.vocabulary, self.drop = vocabulary, drop
        self.images = 0  # that `translate` found such a name in
        self.indices = {"label": vocabulary.label_index, "predicate": vocabulary.predicate_index}
        self.counts: dict[str, Counter[str]] = {"label": Counter(), "predicate": Counter()}

    def __bool__(self) -> bool:
        return any(self.counts.values())

    def look_up(self, kind: str, names: Sequence[str], used: Ints) -> Ints:
        """The vocabulary's index, or ABSENT, for each entry of `used`, which indexes `names`."""
        table = _table(names, self.indices[kind])
        self.counts[kind].update(name_counts(names, used[table[used] == ABSENT]))
        return table[used]

    def translate(self, graph: SceneGraph) -> SceneGraph:
        """The graph in the vocabulary, with ABSENT for each name that it lacks."""
        labels, named = graph.labels.copy(), graph.labels != UNKNOWN
        labels[named] = self.look_up("label", graph.vocabulary.labels, labels[named])
        predicates = self.look_up("predicate", graph.vocabulary.predicates, graph.relations[:, 2])
        self.images += ABSENT in labels or ABSENT in predicates
        relations = np.column_stack([graph.relations[:, :2], predicates])
        return replace(graph, vocabulary=self.vocabulary, labels=labels, relations=relations)

    def report(self, where: str) -> None:
        """Refuse the names that were collected or, if they are being dropped, warn of them."""
        if not self:
            return
        listed = "; ".join(self._listed(kind) for kind, counts in self.counts.items() if counts)
        if not self.drop:
            raise SgpError(f"{where}: {listed}. input.drop_unknown=true drops their boxes and relations")
        totals = [counts.total() for counts in self.counts.values()]
        log.warning(
            "%s: dropped %d boxes, with their relations, and %d relations by predicate: %s", where, *totals, listed
        )

    def _listed(self, kind: str) -> str:
        counts = self.counts[kind]
        names = (f"{name!r}{suggestion(name, self.indices[kind])}" for name, _ in counts.most_common())
        heading = f"{len(counts):,} unknown {kind}s:" if len(counts) > 1 else f"unknown {kind}"
        return f"{heading} {first_few(names, NAMES_LISTED)}"


def name_counts(names: Sequence[str], used: Ints) -> dict[str, int]:
    """How often each name occurs, given [N] indices into `names`."""
    indices, counts = np.unique(used, return_counts=True)
    return {names[index]: count for index, count in zip(indices.tolist(), counts.tolist(), strict=True)}


def without_absent(graph: SceneGraph) -> SceneGraph:
    """The graph less the boxes and relations whose class is ABSENT, and less the relations of those boxes."""
    boxes = graph.labels != ABSENT
    if boxes.all() and ABSENT not in graph.relations[:, 2]:
        return graph
    rows = (graph.relations[:, 2] != ABSENT) & boxes[graph.relations[:, :2]].all(1)
    return replace(
        graph,
        boxes=graph.boxes[boxes],
        labels=graph.labels[boxes],
        relations=np.column_stack([starts(boxes)[graph.relations[rows, :2]], graph.relations[rows, 2]]),
        label_scores=None if graph.label_scores is None else graph.label_scores[boxes],
        relation_scores=None if graph.relation_scores is None else graph.relation_scores[rows],
        fields=graph.fields and list(compress(graph.fields, boxes)),
    )


def translate(graphs: Graphs, vocabulary: Vocabulary) -> Graphs:
    """The same graphs in `vocabulary`, less what it has no name for. A negative end of a relation stays as it is."""
    labels = _table(graphs.vocabulary.labels, vocabulary.label_index)[graphs.labels]
    predicates = _table(graphs.vocabulary.predicates, vocabulary.predicate_index)[graphs.relations[:, 2]]
    boxes, loose = labels != ABSENT, graphs.relations[:, :2] < 0
    new_rows = starts(boxes)  # [N + 1] each box's row among those that are kept
    box_starts, old_ends = new_rows[graphs.box_starts], np.where(loose, len(boxes), graphs.relation_ends)
    rows = (predicates != ABSENT) & np.append(boxes, True)[old_ends].all(1)
    ends = np.where(loose, graphs.relations[:, :2], new_rows[old_ends] - box_starts[graphs.relation_graph, None])
    return replace(
        graphs,
        vocabulary=vocabulary,
        box_starts=box_starts,
        boxes=graphs.boxes[boxes],
        labels=labels[boxes],
        relation_starts=starts(rows)[graphs.relation_starts],
        relations=np.column_stack([ends, predicates])[rows],
    )


def in_vocabulary(store: Store, vocabulary: Vocabulary, split: str, *, drop_unknown: bool = False) -> Store:
    """The store as a run with `vocabulary` must see it to be scored on `split`.

    The store may list the classes in any order, and only some of them. Classes that `split` uses and the run lacks
    are refused, or dropped from the truth. The fingerprint changes, so caches keep the two readings apart.
    """
    own, truth = store.vocabulary, store.split(split)
    if own == vocabulary:
        return store
    unknown = UnknownNames(vocabulary, drop=drop_unknown)
    unknown.look_up("label", own.labels, truth.labels)
    unknown.look_up("predicate", own.predicates, truth.relations[:, 2])
    unknown.report(f"the {split} split of {store.path} has classes outside the run's vocabulary")

    listed = _table(own.predicates[1:], vocabulary.predicate_index)
    return replace(
        store,
        vocabulary=vocabulary,
        splits={name: translate(graphs, vocabulary) for name, graphs in store.splits.items()},
        origin=replace(store.origin, comparable=store.origin.comparable and not unknown),
        fingerprint=identity(store.fingerprint, asdict(vocabulary)),
        listed_predicates=tuple(sorted(listed[listed != ABSENT].tolist())),
    )


def _table(names: Sequence[str], index: Mapping[str, int]) -> Ints:
    return np.array([find_class(name, index, ABSENT) for name in names], np.int64)
