"""What every detector is: a stage from feature maps to candidate boxes, with a loss of its own."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sgp.batch import Batch, Candidates, TrueBoxes, log_probabilities
from sgp.models.base import Stage
from sgp.models.detectors.overlap import iou

# A candidate's weight in a given box is its IoU with that box and its score, to these powers.
OVERLAP_POWER, SCORE_POWER = 6, 1


class Detector(Stage):
    """Subclasses define `forward` and `loss`."""

    def forward(self, maps: Sequence[Tensor]) -> Candidates:
        """From maps [G, D, h, w], the finest first. The network chooses among the candidates."""
        raise NotImplementedError

    def loss(self, maps: Sequence[Tensor], truth: TrueBoxes) -> dict[str, Tensor]:
        """Named terms, each summed over the batch and logged."""
        raise NotImplementedError

    def read_boxes(self, candidates: Candidates, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """For the batch's boxes, their labels' log-probabilities [N, C], and their tokens [N, D] if it has any."""
        return log_probabilities(mean_by_overlap(candidates.logits, candidates, batch)), None


def mean_by_overlap(values: Tensor, candidates: Candidates, batch: Batch) -> Tensor:
    """[N, *] for each of the batch's boxes, the mean of `values` [G, K, *] over the candidates that detect it."""
    log_scores, means = logsigmoid(candidates.logits.amax(-1)), [values.flatten(0, 1)[:0]]
    for image, boxes in enumerate(batch.packing.by_image(batch.map_boxes)):
        log_overlap = iou(boxes[:, None], candidates.boxes[image]).clamp(min=1e-4).log()  # [N, K]
        means.append((OVERLAP_POWER * log_overlap + SCORE_POWER * log_scores[image]).softmax(1) @ values[image])
    return torch.cat(means)
