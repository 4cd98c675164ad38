"""A drawing as a figure and as a file. Lengths are in points."""

import base64
import io
import textwrap
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL.Image import Image

from sgp.errors import SgpError
from sgp.files import atomic
from sgp.graph import TOP_DRAWN, SceneGraph
from sgp.reporting.drawing.content import Content, initials, select, tags_of
from sgp.reporting.drawing.painting import INK, MARGIN, extent, paint
from sgp.reporting.drawing.text import PlainText, half_size, one_line

DPI, FILE_DPI = 120, 160
ENCODING = {"png": {"compress_level": 3}, "jpg": {"quality": 90}, "jpeg": {"quality": 90}}
FORMATS = (*ENCODING, "svg", "pdf")
BORDER, LINE = 6, 12  # around the figure; the height of a line of text
MIN_WIDTH, MAX_SIDE = 320, 900
BOX_SIDE = 50  # of a box that its tag and its arrows' names leave in sight


def draw(
    graph: SceneGraph, image: Image | None = None, *, top: int | None = TOP_DRAWN, min_score: float | None = None
) -> Figure:
    """As `SceneGraph.draw`: on `image`, else on the graph's own, else on a blank frame."""
    min_score = graph.usual_min_score() if min_score is None else min_score
    if not 0 <= min_score <= 1:
        raise SgpError(f"min_score={min_score}: a score is from 0 to 1")
    content = select(graph, top, min_score)
    return figure_of(content, graph, image or graph.image)


def scale_of(content: Content, graph: SceneGraph, image: Image | None) -> float:
    """Points for each unit of the boxes. More tags and arrows need a larger image, and so do small boxes."""
    size, crowd = np.ptp(extent(graph, image)[1], axis=0), len(content.labels) + len(content.arrows)
    scale = np.clip(76 * crowd**0.5, 360, 540) / size.prod() ** 0.5
    if len(boxes := graph.boxes[list(content.labels)]):
        usual_side = np.median((boxes[:, 2:] - boxes[:, :2]).prod(1)) ** 0.5
        scale = max(scale, min(3 * crowd, BOX_SIDE) / max(usual_side, 1e-6))
    return float(min(scale, MAX_SIDE / size.max()))


def figure_of(content: Content, graph: SceneGraph, image: Image | None, scale: float | None = None) -> Figure:
    """The title, the image, and the legend and notes."""
    size = np.ptp(extent(graph, image)[1], axis=0) * (scale or scale_of(content, graph, image))
    width, height = np.maximum(size + 2 * MARGIN, (MIN_WIDTH, 8 * LINE))
    keys = [f"{key or 'Unnamed arrows'}: {predicate}" for predicate, key in initials(content.arrows).items()]
    paragraphs = ("; ".join(parts) for parts in (keys, tags_of(content)[1], content.notes))
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, _letters(paragraph, width))]
    foot = BORDER + LINE * len(lines)
    full = foot + height + BORDER + (LINE if content.title else 0)

    figure = Figure((width / 72, full / 72), dpi=DPI, facecolor="white")
    figure.set_layout_engine("none")
    paint(figure.add_axes((0, foot / full, 1, height / full)), content, graph, image)
    title = one_line(content.title[::-1], _letters(one_line(content.title, 300), width))[
        ::-1
    ]  # a long path keeps its end
    for y, text in ((full - BORDER, title), (foot, "\n".join(lines))):
        figure.add_artist(PlainText(MARGIN / width, y / full, text, va="top", color=INK, size=8.5, linespacing=1.3))
    return figure


def _letters(text: str, width: float) -> int:
    """About how many of a text's letters fill a line of the figure."""
    return int(0.78 * width * (len(text) + 1) / (2 * half_size(text.replace("\n", " ")).real))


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
