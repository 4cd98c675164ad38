"""From a detector's raw candidates to the boxes that a relation model is given."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Self

import torch
from pydantic import ConfigDict, Field, with_config
from torch import Tensor

from sgp.graph import MAX_BOXES
from sgp.models.detectors.overlap import containment
from sgp.settings import Fraction

MAX_SIDE = 2048
NESTED = 0.85  # the share of the smaller box that lies in the larger


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class DetectorSettings:
    """`configs/detector.yaml` explains each of these, and has the same defaults. None leaves a setting open."""

    source: str | None = None
    revision: str | None = None
    size: Annotated[int, Field(ge=32, le=MAX_SIDE)] | None = 480
    threshold: Fraction | None = None
    overlap: Annotated[float, Field(gt=0, le=1)] | None = None
    max_boxes: Annotated[int, Field(ge=1, le=MAX_BOXES)] | None = None
    relabel: bool | None = None

    def with_defaults(self, other: "DetectorSettings") -> Self:
        """These settings, with those of `other` wherever they are open."""
        return replace(
            self, **{key: value for key, value in asdict(other).items() if key != "size" and getattr(self, key) is None}
        )


DEFAULTS = DetectorSettings(overlap=0.5, max_boxes=30)


def select_boxes(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    size: Tensor,
    threshold: float,
    settings: DetectorSettings,
    *,
    per_label: bool,
) -> tuple[Tensor, Tensor]:
    """The rows to keep of candidates [K, 4] in pixels, best first, and their boxes clipped to an image of `size` [2].

    With `per_label`, a box suppresses only those of its own label [K], or a shirt would suppress its wearer.
    Nothing here branches on a tensor's values, so that `sgp export` can trace it.
    """
    from torchvision.ops import nms  # slow to import

    settings = settings.with_defaults(DEFAULTS)
    boxes = boxes.clamp(min=0).minimum(size.repeat(2))
    valid = (boxes[:, 2:] > boxes[:, :2]).all(1) & (scores > threshold)
    groups = labels * per_label
    apart = boxes / size.repeat(2) + torch.stack([groups // 64, groups % 64], 1).repeat(1, 2)  # a unit square a group
    rows = nms(apart, torch.where(valid, scores, -1), settings.overlap)
    rows = rows[valid[rows]][: 3 * (settings.max_boxes or 0) + 10]
    if settings.overlap != 1:
        rows = rows[~_nested_with_a_better_box(boxes[rows], labels[rows])]
    return rows[: settings.max_boxes], boxes[rows[: settings.max_boxes]]


def _nested_with_a_better_box(boxes: Tensor, labels: Tensor) -> Tensor:
    """[K] whether a box is a part of a better one with its label, or a group that holds one."""
    rank = torch.ones_like(labels).cumsum(0)
    nested = (containment(boxes[:, None], boxes[None]) > NESTED) & (labels[:, None] == labels[None])
    return (nested & (rank[None] < rank[:, None])).sum(1) > 0
