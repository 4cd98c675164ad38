"""Matching a pattern against an index, as a join of the rows that fit each of its triples."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from sgp.apps.search.index import GraphIndex
from sgp.apps.search.pattern import Pattern, Term
from sgp.errors import SgpError
from sgp.graph import Floats, Ints
from sgp.graph_json import Entity

MAX_BINDINGS = 30_000_000  # partial matches in memory at once


@dataclass(frozen=True)
class Match:
    """An image, or a frame of a video, with its best match of the pattern."""

    score: float  # the product of the scores of the matched entities and relations
    file: str
    image_id: str
    time: float | None  # in seconds, of a video's frame
    frame: int | None
    entities: list[int]  # for each entity of the pattern, its index among the graph's entities
    labels: list[str]  # of those entities
    boxes: list[tuple[float, float, float, float]]
    triples: list[tuple[str, str, str]]

    @property
    def text(self) -> str:
        related = {name for subject, _, object_ in self.triples for name in (subject, object_)}
        return ", ".join([*map(" ".join, self.triples), *(label for label in self.labels if label not in related)])


class _Line(msgspec.Struct):
    entities: list[Entity]
    file: str | None = None
    image_id: str | int | None = None
    time: float | None = None
    frame: int | None = None


@dataclass(frozen=True)
class _Bindings:
    """Ways to match a part of the pattern, a row each."""

    entities: dict[int, Ints]  # by entity of the pattern: a row of the index's entities
    relations: dict[int, Ints]  # by relation of the pattern: a row of the index's relations

    def take(self, rows: Ints) -> "_Bindings":
        return _Bindings(*({key: column[rows] for key, column in each.items()} for each in vars(self).values()))

    @property
    def first(self) -> Ints:
        return next(iter(self.entities.values()))


def best_matches(index: GraphIndex, pattern: Pattern, min_score: float, top: int | None) -> tuple[list[Match], int]:
    """The best match in each of the `top` graphs, and the number of graphs that match.

    Each triple's own score (subject x relation x object), and each lone entity's, must be at least `min_score`.
    """
    allowed = [_mask(term, index.label_names) for term in pattern.entities]
    parts = [_triples(index, pattern, relation, allowed, min_score) for relation in range(len(pattern.relations))]
    for entity in pattern.lone_entities:
        fitting = allowed[entity][index.labels] & (index.label_scores >= min_score)
        parts.append(_Bindings({entity: np.flatnonzero(fitting)}, {}))
    parts.sort(key=lambda part: len(part.first))
    found = parts.pop(0)
    while parts:  # the smallest part that shares an entity goes next
        shares = [bool(part.entities.keys() & found.entities.keys()) for part in parts]
        found = _join(index, found, parts.pop(int(np.argmax(shares))))

    scores: Floats = np.ones(len(found.first))
    for column, values in ((found.entities, index.label_scores), (found.relations, index.relation_scores)):
        for rows in column.values():
            scores *= values[rows]
    graphs, best = index.graph_of(found.first), np.full(len(index.offsets), -1.0)
    np.maximum.at(best, graphs, scores)
    winners = np.flatnonzero(scores == best[graphs])
    winners = winners[np.unique(graphs[winners], return_index=True)[1]]
    shown = winners[np.argsort(-scores[winners], kind="stable")[:top]]
    best_of = zip(shown.tolist(), graphs[shown].tolist(), index.lines(graphs[shown]), strict=True)
    return [_match(index, pattern, found, row, graph, line, scores[row]) for row, graph, line in best_of], len(winners)


def _mask(term: Term, names: Sequence[str]) -> np.ndarray:
    return np.array([term.names is None or name in term.names for name in names], bool)


def _triples(
    index: GraphIndex, pattern: Pattern, relation: int, allowed: list[np.ndarray], min_score: float
) -> _Bindings:
    subject, predicate, object_ = pattern.relations[relation]
    is_subject, is_object = (allowed[entity][index.labels] for entity in (subject, object_))
    blocks = [np.empty(0, np.int64)]
    for p in np.flatnonzero(_mask(predicate, index.predicate_names)):
        start, end = index.predicate_starts[p : p + 2]
        subjects, objects = index.ends[start:end].T
        blocks.append(start + np.flatnonzero(is_subject[subjects] & is_object[objects] & (subjects != objects)))
    rows = np.concatenate(blocks)
    if min_score:
        subjects, objects = index.label_scores[index.ends[rows]].T
        rows = rows[subjects * index.relation_scores[rows] * objects >= min_score]
    return _Bindings({subject: index.ends[rows, 0], object_: index.ends[rows, 1]}, {relation: rows})


def _join(index: GraphIndex, left: _Bindings, right: _Bindings) -> _Bindings:
    """Pairs of rows from one graph that agree on the entities they share, and differ on all others."""
    if shared := sorted(left.entities.keys() & right.entities.keys()):
        left_keys, right_keys = left.entities[shared[0]], right.entities[shared[0]]
    else:
        left_keys, right_keys = index.graph_of(left.first), index.graph_of(right.first)
    order = np.argsort(right_keys, kind="stable")
    sizes = np.bincount(right_keys, minlength=left_keys.max(initial=0) + 1)
    counts, firsts = sizes[left_keys], (np.cumsum(sizes) - sizes)[left_keys]
    if counts.sum() > MAX_BINDINGS:
        raise SgpError(
            f"the query has {counts.sum():,} partial matches, past the limit of {MAX_BINDINGS:,}: "
            "replace a wildcard with a name, or raise min_score"
        )
    left_rows = np.repeat(np.arange(len(counts)), counts)
    right_rows = order[np.arange(len(left_rows)) + (firsts - np.cumsum(counts) + counts)[left_rows]]
    left, right = left.take(left_rows), right.take(right_rows)
    fits = np.ones(len(left_rows), bool)
    for a, ours in left.entities.items():
        for b, theirs in right.entities.items():
            fits &= (ours == theirs) == (a == b)
    return _Bindings(left.entities | right.entities, left.relations | right.relations).take(np.flatnonzero(fits))


def _match(
    index: GraphIndex, pattern: Pattern, found: _Bindings, row: int, graph: int, line: str, score: float
) -> Match:
    try:
        record = msgspec.json.decode(line, type=_Line, strict=False)
    except msgspec.DecodeError as error:
        raise SgpError(f"{index.path}, graph {graph + 1}: {error}") from error
    entities = [int(found.entities[entity][row] - index.box_starts[graph]) for entity in range(len(pattern.entities))]
    labels = [record.entities[entity].label or "" for entity in entities]
    triples = []
    for relation, (subject, _, object_) in enumerate(pattern.relations):
        predicate = np.searchsorted(index.predicate_starts, found.relations[relation][row], "right") - 1
        triples.append((labels[subject], index.predicate_names[predicate], labels[object_]))
    image_id = "" if record.image_id is None else str(record.image_id)
    boxes = [record.entities[entity].box for entity in entities]
    return Match(float(score), record.file or "", image_id, record.time, record.frame, entities, labels, boxes, triples)
