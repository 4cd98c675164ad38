"""How much boxes overlap, differentiably. The evaluator has its own IoU, which follows the benchmark's pixel rule."""

from torch import Tensor

TINY = 1e-9


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Of boxes [..., 4] that broadcast."""
    intersection, union = _intersection_and_union(first, second)
    return intersection / union


def giou_loss(first: Tensor, second: Tensor) -> Tensor:
    """1 - GIoU (Rezatofighi et al., 2019). torchvision's indexes by a mask, which makes the host wait for a GPU."""
    intersection, union = _intersection_and_union(first, second)
    hull = _area(first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])) + TINY
    return 1 - intersection / union + (hull - union) / hull


def containment(first: Tensor, second: Tensor) -> Tensor:
    """The share of the smaller box that lies inside the other."""
    smaller = _area(first[..., :2], first[..., 2:]).minimum(_area(second[..., :2], second[..., 2:]))
    return _intersection_and_union(first, second)[0] / (smaller + TINY)


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """One axis at a time, since onnxruntime is slow to broadcast over a last dimension of two."""
    width, height = (
        (first[..., axis + 2].minimum(second[..., axis + 2]) - first[..., axis].maximum(second[..., axis])).clamp(min=0)
        for axis in (0, 1)
    )
    intersection = width * height
    areas = _area(first[..., :2], first[..., 2:]) + _area(second[..., :2], second[..., 2:])
    return intersection, areas - intersection + TINY


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]
