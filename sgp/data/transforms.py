"""Transforms of training examples. Each is a choice of the config group `augment`."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor
from torchvision import tv_tensors
from torchvision.ops import box_area, clip_boxes_to_image
from torchvision.transforms import v2

from sgp.batch import GREY
from sgp.data.examples import Example
from sgp.errors import first_few
from sgp.graph import Graphs

LEAST_VISIBLE = 0.6  # a box is lost if a smaller share of it stays in the image
ONE_SIDED = 0.85  # of a predicate's relations; annotators do not always mean the image's own left


class Transform:
    """From an example to an example. Subclasses take `(train, *, settings...)` and define `__call__`.

    Draw random numbers from torch, as torchvision does: the loader seeds it, so that a resumed run stays exact.
    """

    def __init__(self, train: Graphs) -> None:
        pass

    def __call__(self, example: Example) -> Example:
        raise NotImplementedError

    def __str__(self) -> str:
        """For the log."""
        return type(self).__name__


def apply(transform: Any, example: Example) -> Example:
    """A transform of `torchvision.transforms.v2`, on the image and its boxes together."""
    size = example.image.height, example.image.width
    boxes = tv_tensors.BoundingBoxes(example.boxes, format="XYXY", canvas_size=size, clamping_mode=None)
    image, boxes = transform(example.image, boxes)
    return _moved(example, image, boxes.data)


def _moved(example: Example, image: Image.Image, boxes: Tensor) -> Example:
    """With a new image, and its boxes [N, 4] where they now lie, which may be outside it."""
    visible = clip_boxes_to_image(boxes, (image.height, image.width))
    return replace(example, image=image, boxes=visible).keeping(box_area(visible) >= LEAST_VISIBLE * box_area(boxes))


class Augment(Transform):
    """Zooms, shifts, and changes brightness and contrast. None of these can make a label or a relation untrue."""

    def __init__(
        self,
        train: Graphs,
        *,
        zoom: Annotated[float, Field(ge=0, lt=1)],
        light: Annotated[float, Field(ge=0, lt=1)],
        flip: bool = False,
    ) -> None:
        super().__init__(train)
        self.zoom, self.light = zoom, light
        self.flip, self.is_sided = flip, torch.from_numpy(sided_predicates(train))
        self.sided_names = [train.vocabulary.predicates[each] for each in self.is_sided.nonzero()[:, 0].tolist()]

    def __str__(self) -> str:
        if not self.flip:
            return "zooms, shifts and light. No flips or hue changes, which could make a name untrue; see augment.flip"
        unflipped = f", but not of an image with: {first_few(self.sided_names)}" * bool(self.sided_names)
        return f"zooms, shifts, light and flips{unflipped}"

    def __call__(self, example: Example) -> Example:
        if self.flip and not self.is_sided[example.relations[:, 2]].any():
            example = apply(v2.RandomHorizontalFlip(), example)
        scale, across, down, brightness, contrast = torch.rand(5).tolist()
        size = torch.tensor(example.image.size)
        window = (size / (1 - self.zoom + 1.5 * self.zoom * scale)).round().clamp(min=1)
        corner = ((size - window) / 2 + (torch.tensor([across, down]) - 0.5) * self.zoom / 2 * window).round()
        image = Image.new("RGB", window.int().tolist(), (GREY,) * 3)  # only the canvas resamples it
        levels = (torch.arange(256) - GREY) * (1 + self.light * (2 * contrast - 1)) + GREY
        levels = (levels * (1 + self.light * (2 * brightness - 1))).round().clamp(0, 255)
        image.paste(example.image.point(3 * levels.int().tolist()), (-corner).int().tolist())
        return _moved(example, image, example.boxes - corner.repeat(2))


def sided_predicates(train: Graphs) -> NDArray[np.bool_]:
    """[R] whether a predicate's object nearly always lies on one side of its subject. That holds in any language."""
    centres, (subject, object_) = train.boxes[:, 0] + train.boxes[:, 2], train.relation_ends.T
    side, predicates = np.sign(centres[object_] - centres[subject]), train.relations[:, 2]
    lean, total = (np.bincount(predicates, each, len(train.vocabulary.predicates)) for each in (side, abs(side)))
    return abs(lean) > (2 * ONE_SIDED - 1) * total
