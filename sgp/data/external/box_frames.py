"""Boxes from other tools may be in a resized image, or fractions of it. This scales them back, and notices the need."""

from collections import Counter
from dataclasses import replace
from typing import Annotated

import numpy as np
from pycocotools.mask import iou
from pydantic import Field

from sgp.errors import SgpError
from sgp.graph import Floats, Ints, SceneGraph

# SHORTxLONG: resized to a shorter side of SHORT, or less if the longer side would pass LONG.
Frame = Annotated[str, Field(pattern=r"^(pixels|fractions|[1-9]\d{0,4}x[1-9]\d{0,4})$")]
USUAL_FRAMES = ("pixels", "fractions", "600x1000", "800x1333", "1024x1024", "640x640", "592x592", "512x512")
MARGIN = 0.02  # of an image's side: a box may pass the edge by this much, and a pixel, and count as inside
IMAGES_CHECKED = 100


def to_pixels(graph: SceneGraph, frame: str, size: tuple[int, int] | None) -> SceneGraph:
    """The graph with its boxes in the pixels of an image of `size`."""
    if frame == "pixels":
        return graph
    if size is None:
        raise SgpError(
            f"the boxes of {graph.file or graph.image_id} are in the frame {frame}, and scaling them needs the "
            "image's size, which is not known: give the images"
        )
    if frame == "fractions":
        scale = np.tile(size, 2)
    else:
        short, long = sorted(map(int, frame.split("x")))
        scale = np.full(4, max(min(size) / short, max(size) / long))
    return replace(graph, boxes=(graph.boxes * scale).round(2).astype(np.float32))


def outside_image(boxes: Floats, sizes: Ints) -> np.ndarray:
    """[N] whether each box is clearly not inside its image. `sizes` are [N, 2], with zeros where unknown."""
    limits = np.tile(np.where(sizes > 0, sizes, np.inf), 2)
    margins = 1 + MARGIN * np.tile(np.where(sizes > 0, sizes, 1000), 2)
    return np.asarray(((boxes < -margins) | (boxes > limits + margins)).any(1))


class FrameCheck:
    """Compares the first images' boxes with the truth, and refuses boxes that are evidently in another frame."""

    def __init__(self, name: str, frame: str, *, enabled: bool) -> None:
        """`frame` is the one that the boxes are taken to be in."""
        self.name, self.frame, self.enabled = name, frame, enabled
        self.images = self.boxes = self.outside = self.true_boxes = 0
        self.found: Counter[str] = Counter()  # true boxes that some box overlaps, by frame

    def add(self, graph: SceneGraph, truth: SceneGraph) -> None:
        """`graph` is as its file gives it."""
        if not (self.enabled and self.images < IMAGES_CHECKED and truth.size and len(graph.boxes) and len(truth.boxes)):
            return
        self.images += 1
        self.boxes += len(graph.boxes)
        self.true_boxes += len(truth.boxes)
        self.outside += int(outside_image(to_pixels(graph, self.frame, truth.size).boxes, np.array([truth.size])).sum())
        for frame in USUAL_FRAMES:
            overlaps = iou(_xywh(to_pixels(graph, frame, truth.size)), _xywh(truth), [False] * len(truth.boxes))
            self.found[frame] += int((overlaps.max(0) >= 0.5).sum())
        if self.images == IMAGES_CHECKED:
            self.finish()

    def finish(self) -> None:
        best = max(USUAL_FRAMES, key=self.found.__getitem__)
        if self.found[best] >= max(2, 2 * self.found[self.frame] + 1, self.true_boxes / 4):
            cause = (
                f"as they are, they find {self.found['pixels']:,} of {self.true_boxes:,} annotated boxes, and with "
                f"input.frame={best} they find {self.found[best]:,}"
            )
        elif self.outside > self.boxes / 2:
            cause = (
                f"{self.outside:,} of {self.boxes:,} reach outside it. If the images were resized, give the "
                "shorter and the longest side, as in input.frame=600x1000"
            )
        else:
            return
        raise SgpError(
            f"{self.name}: the boxes seem to be on another scale, not in pixels of the image: {cause}. "
            f"input.frame={self.frame} scores them as they are"
        )


def _xywh(graph: SceneGraph) -> Floats:
    return np.hstack([graph.boxes[:, :2], graph.boxes[:, 2:] - graph.boxes[:, :2]], dtype=float)
