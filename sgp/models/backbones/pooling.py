"""The mean of a feature map inside each box: torchvision's `roi_align` to 1 x 1, as one matrix product an image."""

from collections.abc import Sequence

import torch
from torch import Tensor


def pool_boxes(maps: Tensor, unit_boxes: Tensor, counts: Sequence[int]) -> Tensor:
    """[N, D] from maps [G, D, h, w] and boxes [N, 4] in fractions of the image, of which image g has `counts[g]`."""
    left, top, right, bottom = unit_boxes.clamp(0, 1).unbind(1)
    rows, columns = _axis_weights(top, bottom, maps.shape[2]), _axis_weights(left, right, maps.shape[3])
    weights = (rows[:, :, None] * columns[:, None, :]).flatten(1)  # bilinear sampling is separable
    cells = maps.flatten(2).transpose(1, 2).to(weights.dtype)  # [G, h * w, D]
    pooled = [own @ image for own, image in zip(weights.split(list(counts)), cells.unbind(), strict=True)]
    return torch.cat(pooled) if pooled else cells.flatten(0, 1)


def _axis_weights(low: Tensor, high: Tensor, cells: int) -> Tensor:
    """[N, cells] each cell's share of the evenly spaced samples between `low` and `high`: one for each cell spanned."""
    start, end = low[:, None] * cells - 0.5, high[:, None] * cells - 0.5
    samples = (end - start).ceil().clamp(min=1)
    index = torch.arange(cells, device=low.device, dtype=low.dtype)
    position = (start + (index + 0.5) * (end - start) / samples).clamp(0, cells - 1)  # [N, samples]
    bilinear = (1 - (position[:, :, None] - index).abs()).clamp(min=0)  # [N, samples, cells]
    return (bilinear * ((index < samples) / samples)[:, :, None]).sum(1)
