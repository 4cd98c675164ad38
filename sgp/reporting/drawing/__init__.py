"""Drawings of scene graphs, made without a display. A box has the same colour and name in every one.

To set several graphs of the same boxes side by side, with each box in the same place:

    layout = arrange([truth, baseline, model], top=10)
    for ax, graph in zip(axes, [truth, baseline, model]):
        draw_graph(ax, graph, top=10, layout=layout)
"""

from sgp.reporting.drawing.boxes import draw_boxes
from sgp.reporting.drawing.diagram import draw_graph
from sgp.reporting.drawing.figure import data_uri, draw
from sgp.reporting.drawing.layout import Layout, arrange

__all__ = ["Layout", "arrange", "data_uri", "draw", "draw_boxes", "draw_graph"]
