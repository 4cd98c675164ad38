"""The report's plots. Names are set with `parse_math=False`, so that a dollar sign stays one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import pdist

from sgp.evaluation.metrics.average_precision import PrecisionRecall, Threshold
from sgp.evaluation.ranking import TOP
from sgp.evaluation.recalls import Recalls
from sgp.graph import Floats
from sgp.reporting.drawing.text import one_line

BLUE, ORANGE, GREY = "#2456d6", "#d9730d", "#9aa3af"
MAX_BARS, MAX_CELLS = 70, 30
MARKERS = "osD^vPX"
MARKED_SCORES = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.01)  # the precision-recall curve is labelled near these
MIN_SPAN = 5  # points on an axis of mR against R, so that noise does not look like a trade-off

Point = tuple[float, float]


def recall_against_k(recalls: Recalls) -> Figure:
    figure, ax = _plot(6, 4, xlabel="K", ylabel="percent")
    ks = [1, 2, 3, 5, 7, *range(10, TOP + 1, 5)]
    metrics = recalls.metrics(ks)
    for family, colour in (("R", BLUE), ("mR", ORANGE)):
        for name, style in ((family, "-"), (f"ng-{family}", "--")):
            ax.plot(ks, [metrics[f"{name}@{k}"] for k in ks], style, color=colour, label=f"{name}@K", clip_on=False)
    ax.set(xlim=(0, TOP), ylim=(0, min(max(ax.get_ylim()[1], 1), 100)))
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def precision_against_recall(curve: PrecisionRecall, suggested: Threshold | None) -> Figure:
    width = min(1.15 * curve.recall[-1], 100)
    figure, ax = _plot(6, 4, xlabel="recall", ylabel="precision", xlim=(0, width), ylim=(0, 100))
    ax.plot([0, *curve.recall], [curve.precision[0], *curve.precision], color=BLUE, clip_on=False)
    labelled = -np.inf
    for score in MARKED_SCORES:
        index = np.count_nonzero(curve.scores >= score) - 1
        if index >= 0 and curve.recall[index] > labelled + 0.08 * width:
            labelled, spot = curve.recall[index], (curve.recall[index], curve.precision[index])
            ax.plot(*spot, "o", color=BLUE, markersize=4, clip_on=False)
            ax.annotate(f"{curve.scores[index]:.2g}", spot, xytext=(5, 5), textcoords="offset points")
    if suggested:
        label = f"suggested: min_score={suggested.min_score:.3g}"
        ax.plot(suggested.recall, suggested.precision, "o", color=ORANGE, markersize=9, clip_on=False, label=label)
        figure.legend(frameon=False, loc="outside upper center")
    return figure


def debias_curve(metrics: Mapping[float, Mapping[str, float]], current: float) -> Figure:
    points = {t: (each["R@50"], each["mR@50"]) for t, each in metrics.items()}
    figure, ax = _trade_off(6, list(points.values()), 50)
    _debias_line(ax, points, color=BLUE, marker="o")
    ax.plot(*points[current], "o", color=ORANGE, markersize=9, clip_on=False)
    return figure


def recall_against_mean_recall(methods: Mapping[str, Mapping[float, Point]], k: int) -> Figure:
    """From each method's (R@k, mR@k) by its value of `debias`."""
    figure, ax = _trade_off(7.5, [point for points in methods.values() for point in points.values()], k)
    for index, (name, points) in enumerate(methods.items()):
        if points:
            style = {"color": f"C{index % 10}", "marker": MARKERS[index % len(MARKERS)], "markersize": 8, "alpha": 0.85}
            _debias_line(ax, points, label=one_line(name), **style)
    legend = figure.legend(
        ax.lines, [str(line.get_label()) for line in ax.lines], frameon=False, loc="outside right upper"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _trade_off(width: float, points: Sequence[Point], k: int) -> tuple[Figure, Axes]:
    """Axes of mR against R that hold the points, within 0 to 100."""
    values = np.array(points)
    span = (1.3 * np.ptp(values, axis=0).clip(min=MIN_SPAN)).clip(max=100)
    low = ((values.min(0) + values.max(0) - span) / 2).clip(0, 100 - span)
    xlim, ylim = np.column_stack([low, low + span]).clip(max=100)
    return _plot(width, 4, xlabel=f"R@{k}", ylabel=f"mR@{k}", xlim=xlim, ylim=ylim)


def _debias_line(ax: Axes, points: Mapping[float, Point], **style: Any) -> None:
    """Points by their value of `debias`. Those that lie close together share a label."""
    points = dict(sorted(points.items()))
    ax.plot(*zip(*points.values(), strict=True), clip_on=False, **style)
    if not any(points):
        return
    names: dict[Point, list[str]] = {}
    reach = 0.06 * np.array(ax.viewLim.size)
    for t, point in points.items():
        near = (other for other in names if (np.abs(np.subtract(other, point)) < reach).all())
        names.setdefault(next(near, point), []).append(f"{t:g}")
    for point, texts in names.items():
        ax.annotate(", ".join(texts), point, xytext=(7, 5), textcoords="offset points")


def recall_per_predicate(rows: Mapping[str, Mapping[str, Any]]) -> Figure:
    """From `saved.per_predicate`, the commonest first."""
    names = sorted((name for name in rows if rows[name]["relations"]), key=lambda name: -rows[name]["relations"])
    names = names[:MAX_BARS]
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
    shown = np.argsort(-even, kind="stable")[: min(MAX_BARS, np.count_nonzero(even))]
    shown = shown[np.argsort(-received[shown] / pairs[shown], kind="stable")]
    figure, ax = _plot(min(13, 5 + 0.2 * len(shown)), 3.6, ylabel="percent", xlim=(-0.7, len(shown) - 0.3))
    ax.bar(range(len(shown)), 100 * received[shown] / pairs[shown], color=BLUE, label="mean attention")
    ax.plot(100 * even[shown] / pairs[shown], "_", color=ORANGE, mew=2, ms=9, label="an even share")
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 1))
    _name_ticks(ax, [labels[label] for label in shown])
    return figure


def context_matrix(matrix: Floats, labels: Sequence[str], counts: Floats) -> Figure:
    """[C, C], for the labels with the highest `counts` [C]. Labels with like rows stand together."""
    shown = np.argsort(-counts, kind="stable")[:MAX_CELLS]
    if len(shown) > 2:
        shown = shown[leaves_list(linkage(pdist(matrix[np.ix_(shown, shown)]), "average"))]
    values, names = matrix[np.ix_(shown, shown)], [labels[label] for label in shown]
    figure = Figure((8, 7), layout="constrained")
    ax, limit = figure.subplots(), float(np.abs(values).max()) or 1
    figure.colorbar(ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit), shrink=0.7)
    _name_ticks(ax, names)
    ax.set_yticks(range(len(names)), [one_line(name, limit=24) for name in names], parse_math=False, fontsize=9)
    return figure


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
