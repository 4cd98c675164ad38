"""The set-prediction loss of DETR (Carion et al., 2020), with the focal loss and the weights of OWL-ViT.

Each of an image's K tokens predicts a box and a logit for every label. Boxes are fractions of the canvas.
"""

import numpy as np
import torch
from torch import Tensor

from sgp.batch import Candidates, TrueBoxes
from sgp.models.detectors.overlap import giou_loss

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2, 5, 2


def class_losses(logits: Tensor, present: Tensor) -> Tensor:
    """The weighted focal loss (Lin et al., 2017) of each logit, given whether its class is present."""
    from torchvision.ops import sigmoid_focal_loss  # slow to import

    return CLASS_WEIGHT * sigmoid_focal_loss(logits, present)


def box_losses(boxes: Tensor, true_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted L1 and GIoU losses of boxes [..., 4] that broadcast."""
    return L1_WEIGHT * (boxes - true_boxes).abs().sum(-1), GIOU_WEIGHT * giou_loss(boxes, true_boxes)


def hungarian_matching(candidates: Candidates, truth: TrueBoxes, repeats: int) -> tuple[Tensor, Tensor]:
    """Give each true box `repeats` tokens of its image, at the least total loss.

    Gives each match's token, as a row of [G * K], and its row of the truth.
    """
    from scipy.optimize import linear_sum_assignment

    logits, counts = candidates.logits, truth.counts
    image = torch.from_numpy(np.repeat(np.arange(len(counts)), counts)).to(logits.device)
    own = logits[image, :, truth.labels]  # [N, K]
    classes = class_losses(own, torch.ones_like(own)) - class_losses(own, torch.zeros_like(own))
    cost = (classes + sum(box_losses(candidates.boxes[image], truth.boxes[:, None]))).nan_to_num().cpu().numpy()

    matches, first = [np.empty((2, 0), np.int64)], 0
    for index, count in enumerate(counts):
        rows, tokens = linear_sum_assignment(cost[first : first + count].repeat(repeats, 0))
        matches.append(np.stack([index * logits.shape[1] + tokens, first + rows // repeats]))
        first += count
    token, row = torch.from_numpy(np.concatenate(matches, 1)).to(logits.device)
    return token, row
