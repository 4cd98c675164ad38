"""The set-prediction loss of DETR (Carion et al., 2020), with the focal loss and the weights of OWL-ViT.

Each of an image's K tokens predicts a box and a logit for every label. Boxes are fractions of the image.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid

from sgp.models.detectors.overlap import generalized_iou

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2, 5, 2
ALPHA, GAMMA = 0.25, 2


def focal_losses(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The focal loss (Lin et al., 2017) of each logit if its class is present, and if it is absent."""
    p = logits.sigmoid()
    return -ALPHA * (1 - p) ** GAMMA * logsigmoid(logits), -(1 - ALPHA) * p**GAMMA * logsigmoid(-logits)


def box_losses(boxes: Tensor, true_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted L1 and GIoU losses of boxes [..., 4] that broadcast."""
    return L1_WEIGHT * (boxes - true_boxes).abs().sum(-1), GIOU_WEIGHT * (1 - generalized_iou(boxes, true_boxes))


@torch.no_grad()
def hungarian_matching(
    logits: Tensor, boxes: Tensor, true_labels: Tensor, true_boxes: Tensor, counts: Sequence[int], repeats: int
) -> tuple[Tensor, Tensor]:
    """Give each true box `repeats` tokens of its image, at the least total loss.

    From logits [G, K, C] and boxes [G, K, 4], and true labels [N] and boxes [N, 4], of which image g has `counts[g]`.
    Gives each match's token, as a row of [G * K], and its row of the truth.
    """
    image = torch.from_numpy(np.repeat(np.arange(len(counts)), counts)).to(logits.device)
    present, absent = focal_losses(logits[image, :, true_labels])  # [N, K]
    l1, giou = box_losses(boxes[image], true_boxes[:, None])
    cost = (CLASS_WEIGHT * (present - absent) + l1 + giou).nan_to_num().cpu().numpy()

    matches, first = [np.empty((2, 0), np.int64)], 0
    for index, count in enumerate(counts):
        rows, tokens = linear_sum_assignment(cost[first : first + count].repeat(repeats, 0))
        matches.append(np.stack([index * logits.shape[1] + tokens, first + rows // repeats]))
        first += count
    token, truth = torch.from_numpy(np.concatenate(matches, 1)).to(logits.device)
    return token, truth
