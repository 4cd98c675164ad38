"""The report's drawings of single images."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from sgp.evaluation.examples import RECALL_AT, Example, MarkedGraph
from sgp.graph import Task
from sgp.reporting.drawing import arrange, draw_boxes, draw_graph

SPACING = {"left": 0.01, "right": 0.99, "bottom": 0.02, "wspace": 0.05}


def side_by_side(example: Example, image: Image | None, task: Task, predicate: int | None = None) -> Figure:
    """The true boxes and graph, then the baseline's graph if there is one, then the model's, with arrows marked."""
    truth = example.truth
    predictions = {"Baseline": example.baseline, "Model": example.model}
    marked = {name: MarkedGraph.of(graph, truth, predicate) for name, graph in predictions.items() if graph}
    if predicate is not None:
        truth = replace(truth, relations=truth.relations[truth.relations[:, 2] == predicate])
    same_boxes = task != Task.SGDET and len(example.model.boxes) > 0
    layout = arrange([truth, *(each.graph for each in marked.values())]) if same_boxes else None

    figure = Figure((14, 4))
    panels = 2 + len(marked) * (2 if task == Task.SGDET else 1)
    axes = iter(figure.subplots(1, panels, gridspec_kw=SPACING))
    for name, each in {"Truth": MarkedGraph(truth, {}, None), **marked}.items():
        if name == "Truth" or task == Task.SGDET:
            draw_boxes(ax := next(axes), each.graph, image)
            ax.set_title(f"{name}: boxes", fontsize=11)
        draw_graph(ax := next(axes), each.graph, layout=layout, correct=each.correct)
        ax.set_title(name if each.recall is None else f"{name}: R@{RECALL_AT} {each.recall:.0f}%", fontsize=11)
    return figure


def boxes_only(example: Example, image: Image | None) -> Figure:
    """The true boxes, beside as many of the model's: those with the highest scores."""
    truth, model = example.truth, example.model
    scores = np.ones(len(model.boxes)) if model.label_scores is None else model.label_scores
    best = np.argsort(-scores, kind="stable")[: len(truth.boxes)]
    found = replace(truth, boxes=model.boxes[best], labels=model.labels[best])
    figure = Figure((14, 5.5))
    axes = figure.subplots(1, 2, gridspec_kw=SPACING)
    for ax, name, graph in zip(axes, ("Truth", "Model"), (truth, found), strict=True):
        draw_boxes(ax, graph, image)
        ax.set_title(f"{name}: boxes", fontsize=11)
    return figure


def attention_map(example: Example, image: Image | None) -> Figure:
    """Where the subject of the most true relations looks."""
    assert example.attention is not None
    entity = int(np.bincount(example.truth.relations[:, 0], minlength=1).argmax())
    figure = Figure((5.6, 3.8))
    ax = figure.add_axes((0.02, 0.02, 0.96, 0.96))
    draw_boxes(ax, example.truth, image, weights=example.attention[entity], highlight=entity)
    return figure
