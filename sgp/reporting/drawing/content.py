"""What a drawing shows of a graph: which entities and relations, under which names."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sgp.graph import UNKNOWN, SceneGraph
from sgp.reporting.drawing.text import one_line

MAX_LINKS = 60  # past these limits nobody could read the drawing; a note says what it leaves out
MAX_PREDICATES = 4  # on one arrow
MAX_ENTITIES = 60  # entities without an arrow are added up to this total
MAX_PREDICTED_ENTITIES = 20
MAX_GUESSED_ENTITIES = 10  # the same where no label was given: a detector's weaker boxes only hide the image
WEAK_BOX, SURE_BOX = 0.3, 0.5  # under the first score, a box without an arrow is clutter; from the second, never

Pair = tuple[int, int]


@dataclass(frozen=True)
class Content:
    names: dict[int, str]  # by the box's index
    links: dict[Pair, str]  # an arrow's text by its subject and object, one predicate a line
    note: str  # what was left out, if anything

    @property
    def linked(self) -> set[int]:
        return {entity for pair in self.links for entity in pair}


def select(graph: SceneGraph, top: int | None, min_score: float = 0) -> Content:
    """An annotated graph whole; of a predicted one, the `top` pairs with the best predicate of each.

    With a `min_score` above 0, weaker relations and weak boxes are left out, and each arrow shows its score.
    """
    predicted, scores = graph.relation_scores is not None, graph.triple_scores()
    with_scores = predicted and min_score > 0 and (scores < 1).any()
    strong = graph.leading_rows(top if predicted else None, min_score)
    kept = graph.relations[scores >= min_score if predicted else strong]
    predicates: dict[Pair, list[str]] = {}
    for (subject, object, predicate), score in zip(graph.relations[strong].tolist(), scores[strong], strict=True):
        name = one_line(graph.vocabulary.predicates[predicate])
        predicates.setdefault((subject, object), []).append(f"{name} {score:.2f}" if with_scores else name)
    links = {pair: _lines(names) for pair, names in list(predicates.items())[:MAX_LINKS]}

    count = len(graph.boxes)
    box_scores = np.ones(count) if graph.label_scores is None else graph.label_scores
    linked = {entity for pair in links for entity in pair}
    # Two boxes that score under the root of `min_score` could have no arrow between them.
    min_box_score = np.clip(min_score**0.5, WEAK_BOX, SURE_BOX) if min_score else 0
    order = np.argsort(-box_scores, kind="stable").tolist()
    unlinked = [entity for entity in order if entity not in linked and box_scores[entity] >= min_box_score]
    limit = MAX_GUESSED_ENTITIES if (box_scores < 1).all() else MAX_PREDICTED_ENTITIES
    room = (limit if predicted and top is not None else MAX_ENTITIES) - len(linked)
    shown = sorted([*linked, *unlinked[: max(room, 0)]])

    counts = {"boxes": (len(shown), count), "related pairs": (len(links), len(np.unique(kept[:, :2], axis=0)))}
    cuts = [f"{some} of {every:,} {kind}" for kind, (some, every) in counts.items() if some < every]
    notes = [f"{' and '.join(cuts)} shown"] if cuts else [] if count else ["no boxes"]
    if len(kept) < len(scores):
        none = f"no relation reaches min_score={min_score:g}\n(the best has {scores.max():.2g})"
        notes.append(f"relations under min_score={min_score:g} left out" if len(kept) else none)
    names = entity_names(graph)
    return Content({entity: names[entity] for entity in shown}, links, "\n".join(notes))


def entity_names(graph: SceneGraph) -> list[str]:
    """Each box's label, numbered where several share it: "man 1", "man 2"."""
    labels = ["box" if label == UNKNOWN else one_line(graph.vocabulary.labels[label]) for label in graph.labels]
    totals, counted, names = Counter(labels), Counter[str](), []
    for label in labels:
        counted[label] += 1
        names.append(f"{label} {counted[label]}" if totals[label] > 1 else label)
    return names


def _lines(predicates: list[str]) -> str:
    lines = list(dict.fromkeys(predicates))
    if len(lines) > MAX_PREDICATES:
        lines[MAX_PREDICATES - 1 :] = [f"and {len(lines) - MAX_PREDICATES + 1} more"]
    return ",\n".join(lines)
