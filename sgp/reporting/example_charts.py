"""The report's drawings of single images."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from sgp.evaluation.causes import Cause
from sgp.evaluation.examples import Example, MarkedGraph
from sgp.graph import TOP_DRAWN
from sgp.reporting.drawing.content import MAX_ARROWS, Arrow, Content, labels_of, select
from sgp.reporting.drawing.figure import figure_of, scale_of
from sgp.reporting.drawing.painting import MARKS
from sgp.reporting.drawing.text import one_line

PIXELS = 1500  # an image is reduced to no fewer on its longer side
MAX_ATTENDED = 8  # boxes that are drawn with their share of attention


def side_by_side(example: Example, image: Image | None, predicate: int | None = None) -> dict[str, Figure]:
    """By name: the true graph, the model's and the baseline's if there is one, all at one scale."""
    image = _reduced(example, image)
    truth = example.truth if predicate is None else example.truth.with_rows(example.truth.relations[:, 2] == predicate)
    content = select(truth, None)
    arrows = [replace(arrow, mark="right") for arrow in content.arrows]
    content = replace(content, title=f"Truth: {content.title}", arrows=arrows, numbered=True)
    scale = scale_of(content, truth, image)
    figures = {"truth": figure_of(content, truth, image, scale)}
    for name, graph in {"model": example.model, "baseline": example.baseline}.items():
        if graph:
            marked = MarkedGraph.of(graph, example)
            boxes = [*content.labels, *marked.surest]
            drawn = _marked(name.capitalize(), marked, _rows(marked, predicate), boxes, len(truth.relations))
            figures[name] = figure_of(drawn, marked.graph, image, scale)
    return figures


def errors_of(cause: Cause, example: Example, image: Image | None, predicate: int | None = None) -> Figure:
    """The edges that are missed or false for this cause, and nothing else."""
    marked = MarkedGraph.of(example.model, example)
    rows = [row for row in _rows(marked, predicate) if marked.causes[row] == cause]
    ends = marked.graph.relations[rows, :2].ravel().tolist()
    pairs = [
        box for pair in marked.stand_ins.items() if cause == Cause.MISPLACED_BOX and {*pair} & {*ends} for box in pair
    ]
    content = _marked(cause.text.capitalize(), marked, rows, pairs, len(example.truth.relations))
    return figure_of(content, marked.graph, _reduced(example, image))


def _reduced(example: Example, image: Image | None) -> Image | None:
    return image.reduce(max(image.size) // PIXELS or 1) if image and example.truth.size else image


def _rows(marked: MarkedGraph, predicate: int | None) -> list[int]:
    """Given a `predicate`: its edges, and the others on their pairs."""
    relations = marked.graph.relations.tolist()
    pairs = {(s, o) for s, o, p in relations if predicate in (None, p)}
    return [row for row, (s, o, _) in enumerate(relations) if (s, o) in pairs]


def _marked(name: str, marked: MarkedGraph, rows: list[int], boxes: Collection[int], true: int) -> Content:
    """Without a threshold nearly every pair is a false edge, so no more of those are drawn than are `true`."""
    graph, by_mark = marked.graph, {mark: [row for row in rows if marked.marks[row] == mark] for mark in MARKS}
    drawn = [*by_mark["missed"], *by_mark["false"][: max(true, TOP_DRAWN)], *by_mark["right"]][:MAX_ARROWS]
    arrows = [
        Arrow(s, o, one_line(graph.vocabulary.predicates[p]), mark=marked.marks[row])
        for row, (s, o, p) in zip(drawn, graph.relations[drawn].tolist(), strict=True)
    ]
    counts = ", ".join(f"{len(of)} {mark} {MARKS[mark].sign}".strip() for mark, of in by_mark.items() if of)
    notes = [f"Edges: {counts}"] * bool(rows) + [f"{len(drawn)} of {len(rows)} shown"] * (len(drawn) < len(rows))
    shown = {*boxes, *graph.relations[drawn, :2].ravel().tolist()}
    signs = {box: MARKS[marked.box_marks[box]].sign for box in shown}
    missed = [box for box in shown if marked.box_marks[box] == "missed"]
    title = f"{name}: {graph.file or graph.image_id}"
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
    return figure_of(content, truth, image)
