"""A scene graph as nodes and arrows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from sgp.graph import TOP_DRAWN, SceneGraph
from sgp.reporting.drawing.arrows import route
from sgp.reporting.drawing.content import select
from sgp.reporting.drawing.geometry import Points, xy
from sgp.reporting.drawing.layout import MARGIN, Layout, arrange
from sgp.reporting.drawing.text import GREY, INK, LINK_SIZE, NODE_SIZE, Name, add_entity, axes_size

HEAD = np.array([0, -6.5 + 2.6j, -5 + 0j, -6.5 - 2.6j])  # an arrow's head, pointing right
MAX_ZOOM = 1.15


def draw_graph(ax: Axes, graph: SceneGraph, *, top: int | None = TOP_DRAWN, layout: Layout | None = None) -> None:
    """Draw an arrow from each subject to its object. The diagram shrinks, text and all, to fit the axes.

    `top` is as in `draw`. A `layout` comes from `arrange`, given this graph among others and the same `top`.
    """
    content, layout = select(graph, top), layout or arrange([graph], top=top)
    arrows = route(content, layout)

    size, room = layout.size + MARGIN, axes_size(ax)
    zoom = min(room[0] / size.real, room[1] / size.imag, MAX_ZOOM)
    middle, half = layout.size / 2, complex(*room) / zoom / 2
    ax.set(xlim=(middle.real - half.real, middle.real + half.real), aspect="equal")
    ax.set_ylim(middle.imag + half.imag, middle.imag - half.imag)
    ax.set_axis_off()

    curves = [arrow.curve for arrow in arrows if len(arrow.curve) > 1]
    shafts = [xy(curve[: _neck(curve) + 1]) for curve in curves]
    ax.add_collection(LineCollection(shafts, colors=GREY, linewidths=1.1 * zoom, clip_on=False), autolim=False)
    heads = [xy(curve[-1] + HEAD * np.exp(1j * np.angle(curve[-1] - curve[_neck(curve)]))) for curve in curves]
    ax.add_collection(PolyCollection(heads, facecolors=GREY, linewidths=0, clip_on=False, zorder=4), autolim=False)
    ground = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0}
    for arrow in arrows:
        ax.add_artist(Name(arrow.centre, arrow.text, LINK_SIZE, color=INK, bbox=ground, zorder=3))
    for entity, name in content.names.items():
        add_entity(ax, layout.centres[entity], name, NODE_SIZE, entity)
    if note := content.note if content.names else "no boxes":
        ax.add_artist(Name(complex(middle.real, layout.size.imag + 3), note, LINK_SIZE, color=GREY))


def _neck(curve: Points) -> int:
    """The point of a curve at which its head begins."""
    beyond = np.flatnonzero(abs(curve - curve[-1]) > abs(HEAD[2]) - 0.5)
    return int(beyond[-1]) if len(beyond) else 0
