"""Collecting graphs by the names of their classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from sgp.data.preprocess.source import PreprocessStats
from sgp.data.preprocess.summary import count
from sgp.data.vocabularies import name_counts, translate
from sgp.errors import SgpError
from sgp.graph import NO_RELATION, Graphs, SceneGraph, Vocabulary

NO_CLASSES = Vocabulary.of((), ())

Entity = tuple[str, Sequence[float]]  # a label and a box
Scene = tuple[
    list[Entity], list[tuple[int, int, str]]
]  # a relation is two positions among the entities, and a predicate


class GraphCollector:
    """Numbers each name when it first occurs, so that only arrays stay in memory."""

    def __init__(self, vocabulary: Vocabulary | None = None) -> None:
        """Without a `vocabulary`, the names that occur make one."""
        self._vocabulary = vocabulary
        self._labels: dict[str, int] = {}
        self._predicates = {NO_RELATION: 0}
        self._graphs: defaultdict[str, list[SceneGraph]] = defaultdict(list)

    def add(
        self,
        split: str,
        image_id: str,
        entities: Sequence[Entity],
        relations: Sequence[tuple[int, int, str]],
        *,
        file: str = "",
        size: tuple[int | None, int | None] | None = None,
    ) -> None:
        labels = [self._labels.setdefault(name, len(self._labels)) for name, _ in entities]
        rows = [(s, o, self._predicates.setdefault(name, len(self._predicates))) for s, o, name in relations]
        if not all(predicate for _, _, predicate in rows):
            raise SgpError(f"image {image_id} uses the predicate {NO_RELATION}, which is reserved")
        boxes = np.array([box for _, box in entities], np.float32).reshape(-1, 4)
        columns = boxes, np.array(labels, np.int64), np.array(rows, np.int64).reshape(-1, 3)
        known = (size[0], size[1]) if size and size[0] and size[1] else None
        self._graphs[split].append(SceneGraph(NO_CLASSES, *columns, image_id=image_id, file=file, size=known))

    def splits(
        self, stats: PreprocessStats, labels: int | None = None, predicates: int | None = None
    ) -> dict[str, Graphs]:
        """With all classes in alphabetical order, or only as many of the commonest as `labels` and `predicates` say.

        Frequencies are those of the training split, if there is one.
        """
        found = Vocabulary(tuple(self._labels), tuple(self._predicates))
        whole = {name: Graphs.of(found, self._graphs.pop(name)) for name in list(self._graphs)}
        label_counts = Counter(dict.fromkeys(found.labels, 0))
        predicate_counts = Counter(dict.fromkeys(found.predicates[1:], 0))
        for graphs in [whole["train"]] if "train" in whole else whole.values():
            label_counts.update(name_counts(found.labels, graphs.labels))
            predicate_counts.update(name_counts(found.predicates, graphs.relations[:, 2]))
        names = commonest(label_counts, labels), commonest(predicate_counts, predicates)
        vocabulary = self._vocabulary or Vocabulary.of(*names)
        splits = {name: translate(graphs, vocabulary) for name, graphs in whole.items()}
        if labels or predicates:
            stats.read.update((kind, Counter(counts)) for kind, counts in count(whole).items())
        for name, graphs in splits.items():
            stats.add("boxes of a rarer label (dropped)", name, len(whole[name].boxes) - len(graphs.boxes))
            lost = len(whole[name].relations) - len(graphs.relations)
            stats.add("relations of a rarer predicate or label (dropped)", name, lost)
        return splits


def from_triples(triples: Iterable[tuple[Entity, Entity, str]]) -> Scene:
    """For a source that lists only relations: an entity is a distinct label and box."""
    places: dict[Entity, int] = {}
    relations = [(places.setdefault(s, len(places)), places.setdefault(o, len(places)), p) for s, o, p in triples]
    return list(places), relations


def commonest(counts: Counter[str], number: int | None) -> list[str]:
    """In alphabetical order, which also settles ties."""
    return sorted(sorted((name for name in counts if name.strip()), key=lambda name: (-counts[name], name))[:number])
