"""The report's plots. Names are set with `parse_math=False`, so that a dollar sign stays one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import pdist

from sgp.evaluation.diagnostics import Example
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.ranking import TOP, rank_graphs
from sgp.evaluation.recalls import Recalls
from sgp.graph import Floats, Graphs, SceneGraph, Task
from sgp.reporting.drawing import arrange, draw_boxes, draw_graph
from sgp.reporting.drawing.text import one_line

BLUE, ORANGE, GREY = "#2456d6", "#d9730d", "#9aa3af"
MOST_BARS, MOST_CELLS = 70, 30
SHOWN = 12  # the most predicted relations in an example
LEAST_SPAN = 5  # points on an axis of the debias curve, so that noise does not look like a trade


def recall_against_k(recalls: Recalls) -> Figure:
    figure, ax = _plot(6, 4, xlabel="K", ylabel="percent")
    ks = [1, 2, 3, 5, 7, *range(10, TOP + 1, 5)]
    figures = recalls.metrics(ks)
    for family, colour in (("R", BLUE), ("mR", ORANGE)):
        for name, style in ((family, "-"), (f"ng-{family}", "--")):
            ax.plot(ks, [figures[f"{name}@{k}"] for k in ks], style, color=colour, label=f"{name}@K")
    ax.set(xlim=(0, TOP), ylim=(0, None))
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def debias_curve(points: Mapping[float, Mapping[str, float]], current: float) -> Figure:
    figure, ax = _plot(6, 4, xlabel="R@50", ylabel="mR@50")
    spots = {t: (metrics["R@50"], metrics["mR@50"]) for t, metrics in sorted(points.items())}
    ax.plot(*zip(*spots.values(), strict=True), "o-", color=BLUE)
    ax.plot(*spots[current], "o", color=ORANGE, markersize=9)
    values = np.array(list(spots.values()))
    middle, span = (values.min(0) + values.max(0)) / 2, 1.3 * np.ptp(values, axis=0).clip(min=LEAST_SPAN)
    xlim, ylim = np.column_stack([middle - span / 2, middle + span / 2])
    ax.set(xlim=xlim, ylim=ylim)
    names: dict[tuple[float, float], list[str]] = {}  # points that lie close together share a label
    for t, spot in spots.items():
        near = next((other for other in names if (np.abs(np.subtract(other, spot)) < 0.06 * span).all()), spot)
        names.setdefault(near, []).append(f"{t:g}")
    for spot, texts in names.items():
        ax.annotate(", ".join(texts), spot, xytext=(7, 5), textcoords="offset points")
    return figure


def recall_per_predicate(rows: Mapping[str, Mapping[str, Any]]) -> Figure:
    """From `records.per_predicate`, the commonest first."""
    names = sorted((name for name in rows if rows[name]["relations"]), key=lambda name: -rows[name]["relations"])
    names = names[:MOST_BARS]
    figure = Figure((min(13, 5 + 0.2 * len(names)), 5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    x = np.arange(len(names))
    top.bar(x, [rows[name]["R@50"] for name in names], color=BLUE, label="R@50")
    top.plot(
        x, [rows[name]["ng-R@50"] for name in names], "_", color=ORANGE, mew=2, ms=9, label="ng-R@50", clip_on=False
    )
    top.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    bottom.bar(x, [rows[name]["relations"] for name in names], color=GREY, log=True)
    _style(top, ylabel="percent", ylim=(0, 100))
    _style(bottom, ylabel="true relations", xlim=(-0.7, len(names) - 0.3), ylim=(0.7, None))
    _name_ticks(bottom, names)
    return figure


def attention_per_label(sums: Floats, labels: Sequence[str]) -> Figure:
    """From `DiagnosticsCollector.attention` [3, C], for the commonest labels."""
    received, pairs, even = sums
    shown = np.argsort(-even, kind="stable")[: min(MOST_BARS, np.count_nonzero(even))]
    shown = shown[np.argsort(-received[shown] / pairs[shown], kind="stable")]
    figure, ax = _plot(min(13, 5 + 0.2 * len(shown)), 3.6, ylabel="percent", xlim=(-0.7, len(shown) - 0.3))
    ax.bar(range(len(shown)), 100 * received[shown] / pairs[shown], color=BLUE, label="mean attention")
    ax.plot(100 * even[shown] / pairs[shown], "_", color=ORANGE, mew=2, ms=9, label="an even share")
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    _name_ticks(ax, [labels[label] for label in shown])
    return figure


def context_matrix(matrix: Floats, labels: Sequence[str], counts: Floats) -> Figure:
    """[C, C], for the labels with the highest `counts` [C]. Labels with like rows stand together."""
    shown = np.argsort(-counts, kind="stable")[:MOST_CELLS]
    if len(shown) > 2:
        shown = shown[leaves_list(linkage(pdist(matrix[np.ix_(shown, shown)]), "average"))]
    values, names = matrix[np.ix_(shown, shown)], [labels[label] for label in shown]
    figure = Figure((8, 7), layout="constrained")
    ax, limit = figure.subplots(), float(np.abs(values).max()) or 1
    figure.colorbar(ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit), shrink=0.7)
    _name_ticks(ax, names)
    ax.set_yticks(range(len(names)), [one_line(name, limit=24) for name in names], parse_math=False, fontsize=9)
    return figure


def side_by_side(example: Example, picture: Image | None, task: Task) -> Figure:
    """The true boxes and graph, then the baseline's graph if there is one, then the model's."""
    named = {"Truth": example.truth, "Baseline": example.baseline, "Model": example.model}
    graphs = {name: graph for name, graph in named.items() if graph}
    same_boxes = task != Task.SGDET and len(example.model.boxes) > 0
    top = min(len(example.truth.relations), SHOWN)
    titles = {
        name: f"{name}: R@50 {_recall(graph, example.truth, task):.0f}%"
        for name, graph in graphs.items()
        if name != "Truth"
    }
    layout = arrange(graphs.values(), top=top) if same_boxes else None
    panels = [
        (titles.get(name, name) if diagram else f"{name}: boxes", graph, diagram)
        for name, graph in graphs.items()
        for diagram in (False, True)
        if diagram or name == "Truth" or task == Task.SGDET
    ]
    figure = Figure((14, 4))
    axes = figure.subplots(1, len(panels), gridspec_kw={"left": 0.01, "right": 0.99, "bottom": 0.02, "wspace": 0.05})
    for ax, (title, graph, diagram) in zip(axes, panels, strict=True):
        if diagram:
            draw_graph(ax, graph, top=top, layout=layout)
        else:
            draw_boxes(ax, graph, picture, top=top)
        ax.set_title(title, fontsize=11)
    return figure


def attention_map(example: Example, picture: Image | None) -> Figure:
    """Where the subject of the most true relations looks."""
    assert example.attention is not None
    entity = int(np.bincount(example.truth.relations[:, 0]).argmax())
    figure = Figure((5.6, 3.8))
    ax = figure.add_axes((0.02, 0.02, 0.96, 0.96))
    draw_boxes(ax, example.truth, picture, weights=example.attention[entity], highlight=entity)
    return figure


def _recall(graph: SceneGraph, truth: SceneGraph, task: Task) -> float:
    evaluator = Evaluator(Graphs.of(truth.vocabulary, [truth]), task)
    evaluator.add(np.array([0]), rank_graphs([graph]))
    return evaluator.result().metrics["R@50"]


def _plot(width: float, height: float, **settings: Any) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    ax = figure.subplots()
    _style(ax, **settings)
    return figure, ax


def _style(ax: Axes, **settings: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="#e8eaee")
    ax.set(axisbelow=True, **settings)


def _name_ticks(ax: Axes, names: Sequence[str]) -> None:
    short = [one_line(name, limit=24) for name in names]
    style: dict[str, Any] = {"rotation": 55, "ha": "right", "rotation_mode": "anchor", "fontsize": 9}
    ax.set_xticks(range(len(names)), short, parse_math=False, **style)
