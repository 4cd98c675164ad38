"""An image with its annotations, and how an image is brought to a backbone's size."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, pad

from sgp.batch import GREY, Images
from sgp.graph import SceneGraph

WHOLE_SIDE = 2048  # the longest side that a closed-set detector is given
CANVAS_STEP = 32  # the sides of a canvas that is not square are multiples of this
MAX_ASPECT = 16  # of a canvas that follows its image; a longer image is squeezed


@dataclass(frozen=True)
class Example:
    """What a transform takes and returns."""

    image: Image.Image  # RGB
    boxes: Tensor  # [N, 4] in pixels of `image`
    labels: Tensor  # [N]
    relations: Tensor  # [T, 3] subject, object (both index the boxes), predicate

    @classmethod
    def of(cls, image: Image.Image, graph: SceneGraph) -> Self:
        """The image may have been reduced since the graph's boxes were measured."""
        scale = torch.tensor(image.size) / torch.tensor(graph.size)
        return cls(
            image, torch.tensor(graph.boxes) * scale.repeat(2), *map(torch.tensor, (graph.labels, graph.relations))
        )

    def keeping(self, kept: Tensor) -> Self:
        """With only the boxes where `kept` [N] is true. A lost box takes its relations with it."""
        relations = self.relations[kept[self.relations[:, :2]].all(1)]
        relations[:, :2] = (kept.cumsum(0) - 1)[relations[:, :2]]
        return replace(self, boxes=self.boxes[kept], labels=self.labels[kept], relations=relations)

    def graph(self, source: SceneGraph) -> SceneGraph:
        """In place of the graph that it was made from."""
        boxes, labels, relations = (each.numpy() for each in (self.boxes, self.labels, self.relations))
        return replace(source, boxes=boxes, labels=labels, relations=relations, size=self.image.size)


@dataclass(frozen=True)
class Canvas:
    """The size of a backbone's input. It is decided for each image alone, so no result depends on the batch."""

    width: int
    height: int
    keep_aspect: bool  # pad an image on the right or at the bottom, in place of stretching it
    follows_image: bool = False  # each image fills a canvas of about this area, in its own shape

    def for_image(self, size: tuple[int, int]) -> "Canvas":
        if not self.follows_image:
            return self
        aspect = min(max(size[0] / size[1], 1 / MAX_ASPECT), MAX_ASPECT)
        sides = (math.sqrt(self.width * self.height * each) for each in (aspect, 1 / aspect))
        width, height = (max(round(side / CANVAS_STEP), 1) * CANVAS_STEP for side in sides)
        return Canvas(width, height, keep_aspect=False)

    def covered(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height that an image of this size gets."""
        if not self.keep_aspect:
            return self.width, self.height
        scale = min(self.width / size[0], self.height / size[1])
        return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)

    def __call__(self, image: Image.Image | None, size: tuple[int, int]) -> Images:
        """One image, whose boxes are measured in `size`. Without its pixels, it only says where the image would lie."""
        canvas = self.for_image(size)
        extent = torch.tensor([canvas.covered(size)]) / torch.tensor([canvas.width, canvas.height])
        images = Images(torch.tensor([size], dtype=torch.float32), extent)
        return images if image is None else replace(images, pixels=self.paint(image, size)[None].contiguous())

    def paint(self, image: Image.Image, size: tuple[int, int]) -> Tensor:
        """[3, H, W] uint8. torch's filter is Pillow's bilinear one, to within a grey level, and takes half the time."""
        canvas = self.for_image(size)
        width, height = canvas.covered(size)
        pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
        resized = interpolate(pixels, (height, width), mode="bilinear", antialias=True)[0]
        return pad(resized, (0, canvas.width - width, 0, canvas.height - height), value=GREY)


@dataclass(frozen=True)
class ImageFormat:
    """All that a network needs of an image."""

    canvas: Canvas | None  # its backbone's
    box_canvas: Canvas | None = None  # that of another network that finds its boxes
    whole: bool = False  # a closed-set detector finds them

    @property
    def least_side(self) -> int:
        """A decoder may reduce an image until its shorter side has this many pixels."""
        sides = [max(each.width, each.height) for each in (self.canvas, self.box_canvas) if each]
        return max([1, *sides, WHOLE_SIDE * self.whole])

    @property
    def varies(self) -> bool:
        """Whether images differ in size on their canvases. Outside training, each is then a batch of its own."""
        return any(each.follows_image for each in (self.canvas, self.box_canvas) if each)

    def __call__(self, image: Image.Image | None, size: tuple[int, int]) -> Images:
        images = self.canvas(image, size) if self.canvas else Canvas(1, 1, keep_aspect=False)(None, size)
        if self.box_canvas:
            images = replace(images, for_boxes=self.box_canvas(image, size))
        if self.whole and image:
            scale = min(WHOLE_SIDE / max(image.size), 1)
            width, height = (max(round(scale * side), 1) for side in image.size)
            images = replace(images, whole=(image.resize((width, height), Image.Resampling.BILINEAR),))
        return images
