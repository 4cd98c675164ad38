"""From a detector's raw candidates to the boxes that a relation model is given."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import ConfigDict, Field, with_config
from torch import Tensor

from sgp.batch import LOG_ZERO, Batch, Images
from sgp.data.boxes import Boxes
from sgp.data.examples import WHOLE_SIDE
from sgp.errors import SgpError
from sgp.graph import MAX_BOXES, UNKNOWN, Ints, SceneGraph, Vocabulary
from sgp.models.detectors.overlap import containment, iou
from sgp.models.layers.scatter import sum_by
from sgp.settings import Fraction

# A box's score is its label's probability to this power. A triple multiplies two of them, and would otherwise be
# ranked by its boxes more than by its predicate.
SCORE_POWER = 0.75
NESTED = 0.85  # the share of the smaller box that lies in the larger


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class DetectorSettings:
    """`configs/detector.yaml` explains each of these, and has the same defaults. None leaves a setting open."""

    source: str | None = None
    revision: str | None = None
    size: Annotated[int, Field(ge=32, le=WHOLE_SIDE)] | None = 480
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


def usual_max_boxes(box_counts: Ints) -> int:
    """The default of `max_boxes`: a fifth more than 99% of the training images have, and at least 30."""
    return int(np.clip(np.ceil(1.2 * np.percentile(box_counts, 99)), DEFAULTS.max_boxes, MAX_BOXES))


class Selection:
    """Chooses among a detector's candidates. A thing that `vocabulary` has no name for is left out."""

    def __init__(self, settings: DetectorSettings, vocabulary: Vocabulary, detected: Vocabulary) -> None:
        self.settings, self.vocabulary = settings.with_defaults(DEFAULTS), vocabulary
        self.label_of_class = torch.tensor([vocabulary.label_index.get(name, UNKNOWN) for name in detected.labels])
        if (self.label_of_class == UNKNOWN).all():
            raise SgpError(f"no label of the detector {settings.source} is a label of this run")

    def boxes(self, images: Images) -> Boxes:
        """On the host, for images that have their candidates."""
        graphs, nothing = [], np.empty((0, 3), np.int64)
        for found, size in zip(self.select(images), images.sizes.int().tolist(), strict=True):
            boxes, labels, scores = (each.numpy() for each in found)
            graphs.append(SceneGraph(self.vocabulary, boxes, labels, nothing, scores, size=size))
        return Boxes.of(self.vocabulary, graphs)

    def select(self, images: Images) -> Iterator[tuple[Tensor, ...]]:
        """On the host, each image's boxes [N, 4] in pixels, labels [N] and scores [N].

        If the model labels the boxes anew, a box's score should not count the doubt in its label twice, so it is its
        objectness. Where a detector has none, a box suppresses those of any label, so that each object has one.
        """
        found, settings = images.candidates, self.settings
        assert found is not None
        logits, classes = found.logits.float().max(-1)
        objectness = found.objectness if settings.relabel else None
        per_label = objectness is not None or not settings.relabel
        every_box = found.boxes.float() * (images.sizes / images.extent).repeat(1, 2)[:, None]
        every_score = (logits if objectness is None else objectness).sigmoid() ** SCORE_POWER
        columns = every_box.cpu(), every_score.cpu(), self.label_of_class[classes.cpu()], images.sizes.cpu()
        for boxes, scores, labels, size in zip(*columns, strict=True):
            rows, boxes = select_boxes(
                boxes,
                scores * (labels != UNKNOWN),
                labels,
                size,
                settings.threshold or 0,
                settings,
                per_label=per_label,
            )
            yield boxes, torch.full_like(rows, UNKNOWN) if settings.relabel else labels[rows], scores[rows]

    def without_duplicates(self, batch: Batch, entities: Tensor) -> Tensor:
        """Log-scores [N, C] of relabelled boxes, where none can take the label of a better box on the same object."""
        own, other = batch.packing.subject, batch.packing.object
        best, labels = entities.max(1)
        is_duplicate = (iou(batch.boxes[own], batch.boxes[other]) > (self.settings.overlap or 1)) & (
            best[other] > best[own]
        )
        taken = is_duplicate[:, None] & (labels[other, None] == torch.arange(entities.shape[1], device=own.device))
        return entities + LOG_ZERO * (sum_by(taken, own, len(entities)) > 0)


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

    boxes = boxes.clamp(min=0).minimum(size.repeat(2))
    valid = ((boxes[:, 2:] > boxes[:, :2]).all(1) & (scores > threshold)).nonzero()[:, 0]
    groups = labels * per_label
    apart = boxes / size.repeat(2) + torch.stack([groups // 64, groups % 64], 1).repeat(1, 2)  # a unit square a group
    rows = valid[nms(apart[valid], scores[valid], settings.overlap)][: 3 * (settings.max_boxes or 0) + 10]
    if settings.overlap != 1:
        rows = rows[~_nested_with_a_better_box(boxes[rows], labels[rows])]
    return rows[: settings.max_boxes], boxes[rows[: settings.max_boxes]]


def _nested_with_a_better_box(boxes: Tensor, labels: Tensor) -> Tensor:
    """[K] whether a box is a part of a better one with its label, or a group that holds one."""
    rank = torch.ones_like(labels).cumsum(0)
    nested = (containment(boxes[:, None], boxes[None]) > NESTED) & (labels[:, None] == labels[None])
    return (nested & (rank[None] < rank[:, None])).sum(1) > 0
