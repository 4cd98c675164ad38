"""What a drawing shows of a graph: which boxes and relations, under which names."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sgp.graph import UNKNOWN, SceneGraph
from sgp.reporting.drawing.text import one_line

MAX_ARROWS = 60  # past these limits nobody could read the drawing; a note says what it leaves out
MAX_PREDICATES = 4  # on one arrow
MAX_LETTERS = 160  # in all tags, or on all arrows; more would hide the image, and go into a legend
CROWD = 12  # among more arrows, none has its score, and a predicate that half of them have is only in the legend
MAX_ENTITIES = 60  # entities without an arrow are added up to this total
MAX_PREDICTED_ENTITIES = 20
MAX_GUESSED_ENTITIES = 10  # the same where no label was given: a detector's weaker boxes only hide the image
WEAK_BOX, SURE_BOX = 0.3, 0.5  # under the first score, a box without an arrow is clutter; from the second, never


@dataclass(frozen=True)
class Arrow:
    subject: int
    object: int
    predicate: str  # several have a line each
    score: str = ""
    mark: str = ""  # "right", "false" or "missed"


@dataclass(frozen=True)
class Content:
    title: str
    labels: dict[int, str]  # by the box's index, which gives its number and its colour
    arrows: Sequence[Arrow] = ()
    notes: Sequence[str] = ()  # what was left out
    remarks: dict[int, str] = field(default_factory=dict)  # after the tag of a box
    numbered: bool = True  # False leaves the number off a box that alone has its label
    dashed: Collection[int] = ()  # boxes
    weights: dict[int, float] = field(default_factory=dict)  # from 0 to 1: how bold a box is


def select(graph: SceneGraph, top: int | None, min_score: float = 0) -> Content:
    """An annotated graph whole; of a predicted one, the `top` pairs with the best predicate of each.

    With a `min_score` above 0, weaker relations and weak boxes are left out, and each arrow shows its score.
    """
    predicted, scores = graph.relation_scores is not None, graph.triple_scores()
    with_scores = predicted and (min_score > 0 or graph.is_final) and (scores < 1).any()
    strong = graph.leading_rows(top if predicted else None, min_score)
    kept = graph.relations[scores >= min_score if predicted else strong]
    predicates: dict[tuple[int, int], list[str]] = {}
    written: dict[tuple[int, int], str] = {}
    for (subject, object, predicate), score in zip(graph.relations[strong].tolist(), scores[strong], strict=True):
        predicates.setdefault((subject, object), []).append(one_line(graph.vocabulary.predicates[predicate]))
        written[subject, object] = f"{score:.2f}" if with_scores else ""
    pairs = list(predicates)[:MAX_ARROWS]

    count = len(graph.boxes)
    box_scores = np.ones(count) if graph.label_scores is None else graph.label_scores
    linked = {entity for pair in pairs for entity in pair}
    # Two boxes that score under the root of `min_score` could have no arrow between them.
    min_box_score = np.clip(min_score**0.5, WEAK_BOX, SURE_BOX) if min_score else 0
    order = np.argsort(-box_scores, kind="stable").tolist()
    unlinked = [entity for entity in order if entity not in linked and box_scores[entity] >= min_box_score]
    limit = MAX_GUESSED_ENTITIES if (box_scores < 1).all() else MAX_PREDICTED_ENTITIES
    room = (limit if predicted and top is not None and not graph.is_final else MAX_ENTITIES) - len(linked)
    shown = sorted([*linked, *unlinked[: max(room, 0)]])

    counts = {"boxes": (len(shown), count), "related pairs": (len(pairs), len(np.unique(kept[:, :2], axis=0)))}
    cuts = [f"{some} of {every:,} {kind}" for kind, (some, every) in counts.items() if some < every]
    notes = [f"{' and '.join(cuts)} shown"] if cuts else [] if count else ["no boxes"]
    if len(kept) < len(scores):
        none = f"no relation reaches min_score={min_score:g} (the best has {scores.max():.2g})"
        notes.append(f"relations under min_score={min_score:g} left out" if len(kept) else none)
    arrows = [Arrow(*pair, _lines(predicates[pair]), written[pair] * (len(pairs) <= CROWD)) for pair in pairs]
    return Content(graph.file or graph.image_id, labels_of(graph, shown), arrows, notes, numbered=False)


def labels_of(graph: SceneGraph, entities: Iterable[int]) -> dict[int, str]:
    names = dict(enumerate(graph.vocabulary.labels)) | {UNKNOWN: "box"}
    return {entity: one_line(names[graph.labels[entity]]) for entity in entities}


def tags_of(content: Content) -> tuple[dict[int, str], list[str]]:
    """Each box's tag, and a legend. In a crowd, a tag is only the box's number."""
    labels, tags = content.labels, {}
    numbers: dict[str, list[str]] = {}
    crowded, counts = sum(map(len, labels.values())) > MAX_LETTERS, Counter(labels.values())
    for entity, label in sorted(labels.items()):
        tag = f"{label} {entity}" if content.numbered or counts[label] > 1 else label
        tags[entity] = f"{entity if crowded else tag} {content.remarks.get(entity, '')}".strip()
        numbers.setdefault(label, []).append(str(entity))
    return tags, [f"{label}: {', '.join(each)}" for label, each in sorted(numbers.items()) if crowded]


def initials(arrows: Sequence[Arrow]) -> dict[str, str]:
    """What stands for a predicate whose copies would hide the image: "IFO" for "in front of", or nothing at all.

    No two have the same.
    """
    predicates = [arrow.predicate for arrow in arrows]
    keys: dict[str, str] = {}
    limit = MAX_LETTERS / (8 if sum(map(len, predicates)) > MAX_LETTERS else 2)  # for one predicate's copies
    for name, count in Counter(predicates).most_common():
        key = "".join(word[0] for word in name.upper().split())
        if not keys and len(arrows) > CROWD and count >= len(arrows) / 2:
            keys[name] = ""
        elif len(name) > 3 and count * len(name) > limit and key not in {*keys.values(), *predicates}:
            keys[name] = key
    return keys


def _lines(predicates: list[str]) -> str:
    lines = list(dict.fromkeys(predicates))
    if len(lines) > MAX_PREDICATES:
        lines[MAX_PREDICATES - 1 :] = [f"and {len(lines) - MAX_PREDICATES + 1} more"]
    return ",\n".join(lines)
