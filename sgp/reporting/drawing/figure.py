"""The whole drawing: the image with its boxes, beside the diagram. Lengths are in points."""

import base64
import io
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from sgp.errors import SgpError
from sgp.files import atomic
from sgp.graph import TOP_DRAWN, SceneGraph
from sgp.reporting.drawing.boxes import draw_boxes, extent
from sgp.reporting.drawing.diagram import draw_graph
from sgp.reporting.drawing.layout import MARGIN, arrange

DPI = 120
FILE_DPI = 200
ENCODING = {"png": {"compress_level": 3}, "jpg": {"quality": 90}, "jpeg": {"quality": 90}}
FORMATS = (*ENCODING, "svg", "pdf")
BORDER = 8
MIN_HEIGHT, MAX_HEIGHT = 300, 720
MIN_SIDE = 130  # of a panel: a narrow image still needs room for names


def draw(
    graph: SceneGraph, image: Image.Image | None = None, *, top: int | None = TOP_DRAWN, min_score: float | None = None
) -> Figure:
    """The boxes on `image`, else on the graph's own, else on a blank frame, beside the graph in matching colours.

    A predicted graph shows its `top` relations by subject score x relation score x object score, one predicate a
    pair; None shows as many as can be read. Those under `min_score` (0.1, or half the best) are left out, and the
    others show their scores; 0 draws all of the `top`, without scores. An annotated graph is shown whole.
    """
    min_score = graph.usual_min_score() if min_score is None else min_score
    if not 0 <= min_score <= 1:
        raise SgpError(f"min_score={min_score}: a score is from 0 to 1")
    layout = arrange([graph], top=top, min_score=min_score)
    diagram = layout.size + MARGIN
    height = min(max(diagram.imag, MIN_HEIGHT, 48 * len(layout.centres) ** 0.5), MAX_HEIGHT)
    right = max(diagram.real * min(height / diagram.imag, 1), MIN_SIDE)
    _, low, high = extent(graph, image or graph.image)
    aspect = (high - low).real / (high - low).imag
    left = max(min(height * aspect, max(1.6 * MIN_HEIGHT, 1.3 * right)), MIN_SIDE)
    height = min(height, max(left / aspect, diagram.imag, MIN_SIDE))  # no empty bands around a panorama

    width, full_height = left + right + 3 * BORDER, height + 2 * BORDER
    figure = Figure((width / 72, full_height / 72), dpi=DPI, facecolor="white")
    figure.set_layout_engine("none")
    image_axes, diagram_axes = (
        figure.add_axes((x / width, BORDER / full_height, span / width, height / full_height))
        for x, span in ((BORDER, left), (left + 2 * BORDER, right))
    )
    draw_boxes(image_axes, graph, image, top=top, min_score=min_score)
    draw_graph(diagram_axes, graph, top=top, min_score=min_score, layout=layout)
    return figure


def save(figure: Figure, path: str | PathLike[str]) -> None:
    """In the format that the suffix names. A PDF gets TrueType fonts, since publishers refuse Type 3."""
    if (kind := Path(path).suffix[1:].lower()) not in FORMATS:
        raise SgpError(f"{path}: a drawing's name ends with one of: {', '.join(FORMATS)}")
    options: dict[str, Any] = {"pil_kwargs": ENCODING[kind]} if kind in ENCODING else {}
    with atomic(Path(path)) as scratch, rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, format=kind, dpi=FILE_DPI, **options)


def data_uri(figure: Figure) -> str:
    """The figure as the `src` of an image in a self-contained page."""
    content = io.BytesIO()
    figure.savefig(content, format="webp", dpi=max(figure.dpi, DPI), pil_kwargs={"quality": 82, "method": 2})
    return "data:image/webp;base64," + base64.b64encode(content.getvalue()).decode()
