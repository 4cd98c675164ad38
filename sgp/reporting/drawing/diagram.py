"""A scene graph as nodes and arrows."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from sgp.graph import TOP_DRAWN, SceneGraph
from sgp.reporting.drawing.arrows import route
from sgp.reporting.drawing.content import Pair, select
from sgp.reporting.drawing.geometry import Points, xy
from sgp.reporting.drawing.layout import MARGIN, Layout, arrange
from sgp.reporting.drawing.text import GREY, INK, LINK_SIZE, NODE_SIZE, Name, add_entity, axes_size, half_size

HEAD = np.array([0, -6.5 + 2.6j, -5 + 0j, -6.5 - 2.6j])  # an arrow's head, pointing right
MAX_ZOOM = 1.15
GREEN, RED = "#15803d", "#c81e1e"
# An arrow's colour, its dashes and the colour of its text: if it is unmarked, right or wrong.
STYLES = {None: (GREY, "-", INK), True: (GREEN, "-", GREEN), False: (RED, "--", RED)}


def draw_graph(
    ax: Axes,
    graph: SceneGraph,
    *,
    top: int | None = TOP_DRAWN,
    min_score: float = 0,
    layout: Layout | None = None,
    correct: Mapping[Pair, bool] | None = None,
) -> None:
    """Draw an arrow from each subject to its object. The diagram shrinks, text and all, to fit the axes.

    `top` and `min_score` are as in `draw`. A `layout` comes from `arrange`, given this graph among others and the same
    two values. `correct` marks arrows as right or wrong, by subject and object.
    """
    content, layout = select(graph, top, min_score), layout or arrange([graph], top=top, min_score=min_score)
    arrows = route(content, layout)

    size, room = layout.size + MARGIN, axes_size(ax)
    zoom = min(room[0] / size.real, room[1] / size.imag, MAX_ZOOM)
    middle, half = layout.size / 2, complex(*room) / zoom / 2
    ax.set(xlim=(middle.real - half.real, middle.real + half.real), aspect="equal")
    ax.set_ylim(middle.imag + half.imag, middle.imag - half.imag)
    ax.set_axis_off()

    marks = [(correct or {}).get(pair) for pair in content.links]
    curves = [arrow.curve for arrow in arrows if len(arrow.curve) > 1]
    styles = [STYLES[mark] for arrow, mark in zip(arrows, marks, strict=True) if len(arrow.curve) > 1]
    colours, dashes = [style[0] for style in styles], [style[1] for style in styles]
    shafts = [xy(curve[: _neck(curve) + 1]) for curve in curves]
    lines = LineCollection(shafts, colors=colours, linestyles=dashes or "-", linewidths=1.1 * zoom, clip_on=False)
    ax.add_collection(lines, autolim=False)
    heads = [xy(curve[-1] + HEAD * np.exp(1j * np.angle(curve[-1] - curve[_neck(curve)]))) for curve in curves]
    ax.add_collection(PolyCollection(heads, facecolors=colours, linewidths=0, clip_on=False, zorder=4), autolim=False)
    ground = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0}
    for arrow, mark in zip(arrows, marks, strict=True):
        ax.add_artist(Name(arrow.centre, arrow.text, LINK_SIZE, color=STYLES[mark][2], bbox=ground, zorder=3))
    for entity, name in content.names.items():
        add_entity(ax, layout.centres[entity], name, NODE_SIZE, entity)
    if content.note:
        centre = complex(middle.real, layout.size.imag + MARGIN.imag / 2 - half_size(content.note, LINK_SIZE).imag)
        ax.add_artist(Name(centre, content.note, LINK_SIZE, color=GREY))


def _neck(curve: Points) -> int:
    """The point of a curve at which its head begins."""
    beyond = np.flatnonzero(abs(curve - curve[-1]) > abs(HEAD[2]) - 0.5)
    return int(beyond[-1]) if len(beyond) else 0
