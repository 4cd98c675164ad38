"""Where boxes lie, alone and in pairs, as features."""

import torch
from torch import Tensor

from sgp.batch import Batch

BOX_GEOMETRY = 10
PAIR_GEOMETRY = 17
SMALLEST = 1e-3  # of an image's side; keeps the logarithms of empty boxes finite


def box_geometry(batch: Batch) -> Tensor:
    """[N, BOX_GEOMETRY] corners, centre, size and log size, each of roughly unit spread."""
    boxes = batch.unit_boxes
    centre, size = _centre_and_size(boxes)
    return torch.cat([4 * (torch.cat([boxes, centre, size], dim=1) - 0.5), size.log() + 1.5], dim=1)


def pair_geometry(batch: Batch) -> Tensor:
    """[P, PAIR_GEOMETRY] the object's box as seen from the subject's: offsets, scale and overlap."""
    a, b = batch.unit_boxes[batch.packing.subject], batch.unit_boxes[batch.packing.object]
    (centre_a, size_a), (centre_b, size_b) = _centre_and_size(a), _centre_and_size(b)
    offset = centre_b - centre_a
    shared = a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])  # negative across a gap
    both, area_a, area_b = (side.prod(1, keepdim=True) for side in (shared.clamp(min=0), size_a, size_b))
    overlaps = both / torch.cat([area_a, area_b, area_a + area_b - both], dim=1)
    offsets = [4 * offset, 4 * (b - a), (offset / size_a).asinh(), (offset / size_b).asinh()]
    return torch.cat([*offsets, (size_b / size_a).log(), (shared / size_a.minimum(size_b)).asinh(), 3 * overlaps], 1)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clamp(min=SMALLEST)
