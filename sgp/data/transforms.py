"""Transforms of training examples. Each is a choice of the config group `augment`."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field
from torchvision import tv_tensors
from torchvision.ops import box_area, clip_boxes_to_image
from torchvision.transforms import v2

from sgp.data.examples import PADDING, Example
from sgp.graph import Graphs

LEAST_VISIBLE = 0.6  # a box is lost if a smaller share of it stays in the image


class Transform:
    """From an example to an example. Subclasses take `(train, *, settings...)` and define `__call__`.

    Draw random numbers from torch, as torchvision does: the loader seeds it, so that a resumed run stays exact.
    """

    def __init__(self, train: Graphs) -> None:
        pass

    def __call__(self, example: Example) -> Example:
        raise NotImplementedError


def apply(transform: Any, example: Example) -> Example:
    """A transform of `torchvision.transforms.v2`, on the image and its boxes together."""
    size = example.image.height, example.image.width
    boxes = tv_tensors.BoundingBoxes(example.boxes, format="XYXY", canvas_size=size, clamping_mode=None)
    image, boxes = transform(example.image, boxes)
    visible = clip_boxes_to_image(boxes.data, (image.height, image.width))
    moved = replace(example, image=image, boxes=visible)
    return moved.keeping(box_area(visible) >= LEAST_VISIBLE * box_area(boxes.data))


class Augment(Transform):
    """Zooms, shifts, and changes brightness and contrast. None of these can make a label or a relation untrue."""

    def __init__(
        self,
        train: Graphs,
        *,
        zoom: Annotated[float, Field(ge=0, lt=1)],
        light: Annotated[float, Field(ge=0, lt=1)],
    ) -> None:
        super().__init__(train)
        bilinear, shift = v2.InterpolationMode.BILINEAR, (zoom / 4, zoom / 4)
        self.transform = v2.Compose(
            [
                v2.ColorJitter(brightness=light, contrast=light),
                v2.RandomAffine(0, shift, (1 - zoom, 1 + zoom / 2), interpolation=bilinear, fill=PADDING),
            ]
        )

    def __call__(self, example: Example) -> Example:
        return apply(self.transform, example)
