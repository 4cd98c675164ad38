"""A graph's boxes and their names, on its image."""

import numpy as np
from contourpy import contour_generator
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike
from PIL import Image
from pycocotools import mask as coco_mask

from sgp.graph import TOP_DRAWN, Floats, SceneGraph
from sgp.reporting.drawing.content import entity_names, select
from sgp.reporting.drawing.geometry import Points, overlap, xy
from sgp.reporting.drawing.text import TAG_SIZE, add_entity, axes_size, colour, half_size

MAX_SIDE = 1600  # pixels of the image that a figure keeps
MAX_WEIGHTED = 8  # boxes that are drawn with their weights
LINE = 1.6


def draw_boxes(
    ax: Axes,
    graph: SceneGraph,
    image: Image.Image | None = None,
    *,
    top: int | None = TOP_DRAWN,
    min_score: float = 0,
    weights: ArrayLike | None = None,
    highlight: int | None = None,
) -> None:
    """Draw the boxes that `draw_graph` names, on `image`, else on the graph's own, else on a blank frame.

    Given `weights` [N], shares such as one entity's attention, draw the heaviest boxes instead, each with its share
    and as bold as it. The box `highlight` is dashed, and has no share.
    """
    image = image or graph.image
    frame, low, high = extent(graph, image)
    room = axes_size(ax)
    unit = max((high - low).real / room[0], (high - low).imag / room[1])  # pixels in a point
    middle, half = (low + high) / 2, complex(*room) * unit / 2
    _draw_image(ax, image, frame, faded=weights is not None)

    if weights is None:
        content = select(graph, top, min_score)
        names, linked = dict(content.names), content.linked
        widths = {entity: LINE if entity in linked or not linked else 0.6 * LINE for entity in names}
    else:
        names, widths = _weighted(graph, np.asarray(weights, float), highlight)
    if highlight is not None:
        names[highlight], widths[highlight] = entity_names(graph)[highlight], 1.5 * LINE

    entities = sorted(names, key=lambda entity: -abs(np.prod(graph.boxes[entity, 2:] - graph.boxes[entity, :2])))
    boxes = graph.boxes[entities].astype(float)  # the largest first, so that the small ones lie on top
    outlines = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    colours, lines = to_rgba_array([colour(entity) for entity in entities]), [widths[entity] for entity in entities]
    dashes = ["--" if entity == highlight else "-" for entity in entities]
    for style in (
        {"edgecolors": (0, 0, 0, 0.35 if image else 0.1), "linewidths": np.add(lines, 1)},
        {"edgecolors": colours, "linewidths": lines, "linestyles": dashes or "-"},
    ):
        ax.add_collection(PolyCollection(list(outlines), facecolors="none", clip_on=False, **style), autolim=False)
    for entity in entities if graph.segmentations else ():
        _draw_outline(ax, graph, entity)

    size = TAG_SIZE * float(np.clip(room.max() / 400, 0.64, 1.7) ** 0.5)
    halves = np.array([half_size(names[entity], size) for entity in entities], complex)
    tags, anchors = _place_tags((boxes - np.tile([middle.real, middle.imag], 2)) / unit, halves, half / unit)
    tags, anchors = middle + tags * unit, middle + anchors * unit
    leaders = list(xy(np.column_stack([tags, anchors])))
    ax.add_collection(LineCollection(leaders, colors=colours, linewidths=1, clip_on=False), autolim=False)
    for entity, tag in zip(entities, tags.tolist(), strict=True):
        add_entity(ax, tag, names[entity], size * unit, entity)

    ax.set(xlim=(middle.real - half.real, middle.real + half.real), aspect="equal")
    ax.set_ylim(middle.imag + half.imag, middle.imag - half.imag)
    ax.set_axis_off()


def extent(graph: SceneGraph, image: Image.Image | None) -> tuple[complex, complex, complex]:
    """The image's size in the boxes' units, and the corners of a view that also holds boxes which stray from it."""
    corners = graph.boxes.reshape(-1, 2)
    size = graph.size or (image.size if image else corners.max(0, initial=1) if len(corners) else (4, 3))
    return complex(*size), complex(*corners.min(0, initial=0)), complex(*np.vstack([corners, size]).max(0))


def _draw_image(ax: Axes, image: Image.Image | None, frame: complex, faded: bool) -> None:
    if image is None:
        ax.add_artist(Rectangle((0, 0), frame.real, frame.imag, facecolor="#f3f4f6", edgecolor="#d1d5db", zorder=0))
        return
    image = image.convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE), reducing_gap=1)
    if faded:
        image = Image.blend(image, Image.new("RGB", image.size, "white"), 0.3)
    ax.imshow(np.asarray(image), extent=(0, frame.real, frame.imag, 0), origin="upper", interpolation="hanning")


def _draw_outline(ax: Axes, graph: SceneGraph, entity: int) -> None:
    assert graph.segmentations
    mask = coco_mask.decode(graph.segmentations[entity])
    step = -(-max(mask.shape) // MAX_SIDE)
    contours = contour_generator(z=np.pad(mask[::step, ::step], 1), line_type="Separate").lines(0.5)
    lines = [(np.asarray(contour) - 1) * step + 0.5 for contour in contours]
    for shade, width in (((0, 0, 0, 0.5), 1.8), (colour(entity), 1.0)):
        ax.add_collection(LineCollection(lines, colors=[shade], linewidths=width), autolim=False)


def _weighted(graph: SceneGraph, weights: Floats, highlight: int | None) -> tuple[dict[int, str], dict[int, float]]:
    """The names and line widths of the heaviest boxes."""
    if weights.shape != graph.labels.shape:
        raise ValueError(f"weights has shape {weights.shape}, not {graph.labels.shape}")
    order = np.argsort(-weights, kind="stable").tolist()
    heaviest = [entity for entity in order if entity != highlight and weights[entity] > 0][:MAX_WEIGHTED]
    names = entity_names(graph)
    return (
        {entity: f"{names[entity]}: {weights[entity]:.0%}" for entity in heaviest},
        {entity: 0.5 + 4 * weights[entity] / weights[heaviest[0]] for entity in heaviest},
    )


def _place_tags(boxes: Floats, halves: Points, bound: complex) -> tuple[Points, Points]:
    """The centre of each box's name, and the point of the box that it belongs to; in points from the view's middle.

    A name takes the first free place: along the box's top, then its bottom, then further off at the end of a line.
    """
    tags, anchors = np.full(len(boxes), 1e6, complex), np.zeros(len(boxes), complex)
    centres, box_halves = (boxes[:, :2] + boxes[:, 2:]) @ [0.5, 0.5j], abs(boxes[:, 2:] - boxes[:, :2]) @ [0.5, 0.5j]
    for index in reversed(range(len(boxes))):  # a small box has the fewest places, so it chooses first
        (x1, y1, x2, y2), width, height = boxes[index], halves[index].real, halves[index].imag
        rows = np.array([y1 - height, y1 + height, y2 + height, y2 - height])
        beside = (np.array([x1 + width, x2 - width, (x1 + x2) / 2]) + 1j * rows[:, None]).ravel()
        rings = np.outer(np.arange(1, 9), np.exp(2j * np.pi * np.arange(12) / 12)).ravel()
        spots = np.concatenate([beside, beside[0] + 2 * height * (1.5 * rings.real + 1j * rings.imag)])
        x, y = bound.real - width, bound.imag - height
        spots = spots.real.clip(-x, x) + 1j * spots.imag.clip(-y, y)
        nearest = spots.real.clip(x1, x2) + 1j * np.where(abs(spots.imag - y1) < abs(spots.imag - y2), y1, y2)
        covered = overlap(spots[:, None] - tags, halves + halves[index] + 0.5 + 0.5j)
        small = (box_halves.real < 2 * width) & (box_halves.imag < 2 * height)
        hidden = overlap(spots[:, None] - centres[small], box_halves[small] + halves[index] - 1 - 1j)
        costs = (100 * (covered > 0) + 10 * covered).sum(1) + hidden.sum(1)
        costs += (abs(spots - nearest) - height).clip(min=0)
        best = (costs + np.minimum(np.arange(len(spots)), 24) * 0.4).argmin()
        tags[index], anchors[index] = spots[best], nearest[best]
    return tags, anchors
