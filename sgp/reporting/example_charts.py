"""The report's drawings of single images."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from sgp.evaluation.examples import RECALL_AT, Example, MarkedGraph
from sgp.reporting.drawing.content import MAX_ARROWS, Arrow, Content, labels_of, select
from sgp.reporting.drawing.figure import figure_of
from sgp.reporting.drawing.painting import MARKS
from sgp.reporting.drawing.text import one_line

PIXELS = 600  # an image is reduced to no fewer on its longer side
MAX_ATTENDED = 8  # boxes that are drawn with their share of attention


def side_by_side(example: Example, image: Image | None, predicate: int | None = None) -> dict[str, Figure]:
    """By name: the true graph, the model's and the baseline's if there is one, all at one scale."""
    if image and example.truth.size:
        image = image.reduce(max(image.size) // PIXELS or 1)  # once for all the drawings
    truth = example.truth if predicate is None else example.truth.with_rows(example.truth.relations[:, 2] == predicate)
    content = select(truth, None)
    arrows = [replace(arrow, mark="right") for arrow in content.arrows]
    content = replace(content, title=f"Truth: {content.title}", arrows=arrows, numbered=True)
    crowd = (len(content.labels) + len(arrows)) // 2  # larger text, since a page gives each half of its width
    figures = {"truth": figure_of(content, truth, image, crowd)}
    for name, graph in {"model": example.model, "baseline": example.baseline}.items():
        if graph:
            marked = MarkedGraph.of(graph, example.truth, predicate)
            figures[name] = figure_of(_marked(name, marked, content), marked.graph, image, crowd)
    return figures


def _marked(name: str, marked: MarkedGraph, truth: Content) -> Content:
    graph, predicates = marked.graph, marked.graph.vocabulary.predicates
    rows = zip(graph.relations.tolist(), marked.marks, strict=True)
    arrows = [Arrow(s, o, one_line(predicates[p]), mark=mark) for (s, o, p), mark in rows]
    notes = [f"{MAX_ARROWS} of {len(arrows)} arrows shown, the mistakes first"] if len(arrows) > MAX_ARROWS else []
    arrows = sorted(arrows, key=lambda arrow: arrow.mark == "right")[:MAX_ARROWS]
    signs = {entity: MARKS[mark].sign for entity, mark in enumerate(marked.box_marks) if mark != "right"}
    shown = {*truth.labels, *signs, *(end for arrow in arrows for end in (arrow.subject, arrow.object))}
    title = name.capitalize()
    if marked.recall is not None:
        counts = ", ".join(f"{marked.marks.count(mark)} {mark} {MARKS[mark].sign}".strip() for mark in MARKS)
        title += f": {counts}; R@{RECALL_AT} {marked.recall:.0f}%"
    missed = [entity for entity in signs if marked.box_marks[entity] == "missed"]
    return Content(title, labels_of(graph, shown), arrows, notes, remarks=signs, dashed=missed)


def attention_map(example: Example, image: Image | None) -> Figure:
    """Where the subject of the most true relations looks. A box is as bold as its share."""
    assert example.attention is not None
    truth = example.truth
    entity = int(np.bincount(truth.relations[:, 0], minlength=1).argmax())
    shares = example.attention[entity]
    heaviest = [other for other in np.argsort(-shares, kind="stable")[:MAX_ATTENDED].tolist() if shares[other] > 0]
    content = Content(
        truth.file or truth.image_id,
        labels_of(truth, [entity, *heaviest]),
        remarks={other: f"({shares[other]:.0%})" for other in heaviest},
        dashed=[entity],
        weights={other: shares[other] / shares.max() for other in heaviest},
    )
    return figure_of(content, truth, image, len(content.labels))
