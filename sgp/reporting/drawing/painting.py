"""The image, its boxes and the arrows, on one axes. Lengths are in points."""

from collections import Counter
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from PIL.Image import Image
from pycocotools import mask as coco_mask

from sgp.graph import Floats, SceneGraph
from sgp.reporting.drawing.content import Content, initials, tags_of
from sgp.reporting.drawing.placement import Sheet
from sgp.reporting.drawing.text import PAD, PlainText, half_size

MAX_PIXELS = 1600  # on the longer side of the image that a figure keeps
MARGIN = 12  # around the image, for the tags of boxes at its edge
INK = "#1f2430"
BOX_COLOURS = (
    *("#ff7566", "#4fb0ff", "#f5c400", "#35d07a", "#c08cff", "#ff9d2e"),
    *("#1fd3d3", "#ff7fc6", "#a3d415", "#c99a6b", "#93a0ff"),
)
ARROW_COLOURS = ("#e03a00", "#1668f0", "#c21fc9", "#068a4b", "#a86a00", "#7a45f0", "#e0155f", "#08849c")  # by predicate


class Style(NamedTuple):
    colour: str
    dashes: Any = "-"
    width: float = 1.2
    sign: str = ""  # before the arrow's name


MARKS = {
    "right": Style("#068a4b"),
    "false": Style("#e01818", (0, (3, 1.2)), 1.8, "✗"),
    "missed": Style("#1650f0", (0, (1, 1)), 1.8, "?"),
}


def extent(graph: SceneGraph, image: Image | None) -> tuple[Floats, Floats]:
    """The image's size [2] in the boxes' units, and the corners [2, 2] of a view that holds stray boxes too."""
    corners = graph.boxes.reshape(-1, 2)
    size = graph.size or (image.size if image else corners.max(0, initial=1) if len(corners) else (4, 3))
    return np.array(size, float), np.array([corners.min(0, initial=0), np.vstack([corners, size]).max(0)], float)


def paint(ax: Axes, content: Content, graph: SceneGraph, image: Image | None) -> None:
    room = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    size, view = extent(graph, image)
    scale = ((room - 2 * MARGIN) / np.ptp(view, axis=0)).min()
    origin = room / 2 - view.mean(0) * scale
    (left, top), (right, bottom) = origin, origin + size * scale
    if image is None:
        ax.add_artist(Rectangle((left, top), *size * scale, facecolor="#f3f4f6", edgecolor="#d1d5db"))
    else:
        image = image.convert("RGB")
        image.thumbnail((MAX_PIXELS, MAX_PIXELS), reducing_gap=1)
        ax.imshow(np.asarray(image), extent=(left, right, bottom, top), origin="upper", interpolation="hanning")
    ax.set(xlim=(0, room[0]), ylim=(room[1], 0))
    ax.set_axis_off()

    names, _ = tags_of(content)
    boxes, sheet, tags = graph.boxes * scale + np.tile(origin, 2), Sheet(complex(*room)), {}
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for entity in sorted(names, key=areas.__getitem__):  # a small box has the fewest places for its tag
        box, name, colour = boxes[entity], names[entity], BOX_COLOURS[entity % len(BOX_COLOURS)]
        tags[entity] = centre = sheet.tag(box, half_size(name), boxes[list(names)])
        spot = np.array([centre.real, centre.imag])
        lines = [box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]], np.array([spot, spot.clip(box[:2], box[2:])])]
        if graph.segmentations:
            lines += [origin + outline * scale for outline in _outlines(graph.segmentations[entity])]
        width = 1.1 + 4 * content.weights.get(entity, 0)
        dashes = "--" if entity in content.dashed else "-"
        ax.add_collection(LineCollection(lines, colors=colour, lw=width, ls=dashes, capstyle="round"), autolim=False)
        _write(ax, centre, name, INK, colour)

    keys = initials(content.arrows)
    commonest = [name for name, _ in Counter(arrow.predicate for arrow in content.arrows).most_common()]
    colours = dict(zip(commonest, cycle(ARROW_COLOURS)))
    for arrow in sorted(content.arrows, key=lambda arrow: abs(tags[arrow.subject] - tags[arrow.object])):
        ends = arrow.subject, arrow.object
        colour, dashes, width, sign = MARKS.get(arrow.mark, Style(colours[arrow.predicate]))
        name = f"{sign} {keys.get(arrow.predicate, arrow.predicate)} {arrow.score}".strip()
        halves = np.array([half_size(names[end]) for end in ends])
        curve, centre = sheet.arrow(np.array([tags[end] for end in ends]), halves, half_size(name))
        path = Path(np.column_stack([curve.real, curve.imag]), [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        patch = FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=9, color=colour, lw=width, ls=dashes)
        solid = {"dash_offset": 0, "dash_list": None}
        patch.set_path_effects([withStroke(linewidth=width + 1, foreground="white", alpha=0.8, dashes=solid)])
        ax.add_artist(patch).set_zorder(3)
        _write(ax, centre, name, colour, "#fffffff0")


def _write(ax: Axes, centre: complex, text: str, colour: str, ground: str) -> None:
    box = {"boxstyle": f"round,pad={PAD}", "facecolor": ground, "linewidth": 0}
    ax.add_artist(PlainText(centre.real, centre.imag, text, color=colour, bbox=box, ha="center", va="center", zorder=4))


def _outlines(segmentation: dict[str, Any]) -> list[Floats]:
    """Of a mask, in pixels."""
    mask = coco_mask.decode(segmentation)
    step = -(-max(mask.shape) // MAX_PIXELS)
    contours = contour_generator(z=np.pad(mask[::step, ::step], 1), line_type="Separate").lines(0.5)
    return [(np.asarray(contour) - 1) * step + 0.5 for contour in contours]
