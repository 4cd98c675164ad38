"""From feature maps and boxes to features of boxes and pairs. Each is a choice of the config group `pooler`."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from sgp.batch import Batch, Features, Targets
from sgp.models.base import Parts, Stage


class Pooler(Stage):
    """Subclasses set `width` and define `forward`, which reads `batch.maps` and `batch.map_boxes`."""

    width: int  # of the features
    symmetric: ClassVar[bool] = False  # a pair and its reverse get the same features, so a cache holds only one
    reads_pixels = False  # whether it needs `batch.images.pixels` too

    def forward(self, batch: Batch) -> Features:
        raise NotImplementedError

    def loss(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        """Terms of its own, if it trains."""
        return {}


class MeanPooler(Pooler):
    """The mean of the coarsest map over each box, and over each pair's union box."""

    symmetric = True

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.width = parts.map_widths[-1]

    def forward(self, batch: Batch) -> Features:
        packing, boxes, maps = batch.packing, batch.map_boxes, batch.maps[-1]
        once, union_of_pair = packing.unordered_pairs()
        unions = union_boxes(boxes[packing.subject[once]], boxes[packing.object[once]])
        counts = [count * (count - 1) // 2 for count in packing.node_counts]
        with torch.autocast(maps.device.type, enabled=False):
            of_unions = box_means(maps, packing.by_image(unions, counts))
            return Features(box_means(maps, packing.by_image(boxes)), of_unions[union_of_pair])


def union_boxes(first: Tensor, second: Tensor) -> Tensor:
    """[P, 4] the smallest box around each two."""
    return torch.cat([first.minimum(second)[:, :2], first.maximum(second)[:, 2:]], dim=1)


def box_means(maps: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    """[N, D] from maps [G, D, h, w] and each image's boxes, as fractions of its map.

    It equals torchvision's `roi_align` to 1 x 1, as one matrix product an image.
    """
    cells = maps.flatten(2).transpose(1, 2)  # [G, h * w, D]
    if not len(boxes):
        return cells.flatten(0, 1)
    left, top, right, bottom = torch.cat([*boxes]).clamp(0, 1).unbind(1)
    rows, columns = _axis_weights(top, bottom, maps.shape[2]), _axis_weights(left, right, maps.shape[3])
    weights = (rows[:, :, None] * columns[:, None, :]).flatten(1)  # bilinear sampling is separable
    of_images = zip(weights.split([len(each) for each in boxes]), cells.to(weights.dtype).unbind(), strict=True)
    return torch.cat([own @ image for own, image in of_images])


def _axis_weights(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """[N, cells] each cell's share of the evenly spaced samples between `low` and `high`: one for each cell spanned."""
    start, end = low[:, None] * cells - 0.5, high[:, None] * cells - 0.5
    samples = (end - start).ceil().clamp(min=1)
    index = torch.arange(cells, device=low.device, dtype=low.dtype)
    position = (start + (index + 0.5) * (end - start) / samples).clamp(0, cells - 1)  # [N, samples]
    bilinear = (1 - (position[:, :, None] - index).abs()).clamp(min=0)  # [N, samples, cells]
    return (bilinear * ((index < samples) / samples)[:, :, None]).sum(1)
