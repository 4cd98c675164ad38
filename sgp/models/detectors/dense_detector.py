"""A one-stage detector after FCOS (Tian et al., 2019): each cell of each map gives one box.

    p(cell, c) = sigmoid(objectness(cell)) x softmax(labels(cell))_c
    box(cell)  = the cell's centre, less and plus four distances

Objectness is shared by all labels, so a rare label is found as readily as a common one. The cells that learn a true box
are those that predict it best already, as in TOOD's task-aligned assignment (Feng et al., 2021).
"""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid

from sgp.batch import Candidates, TrueBoxes
from sgp.models.base import Parts
from sgp.models.detectors.base import Detector
from sgp.models.detectors.overlap import giou_loss, iou
from sgp.models.layers.convolution import conv_block

OVERLAP_POWER, SCORE_POWER = 4, 0.5  # of the alignment between a cell and a true box
OBJECT_WEIGHT, LABEL_WEIGHT, BOX_WEIGHT = 4, 2, 8
FIRST_REACH = 2  # cells from the centre to each side of an untrained box


class DenseDetector(Detector):
    def __init__(self, parts: Parts, *, layers: NonNegativeInt, matches: PositiveInt) -> None:
        super().__init__(parts)
        self.matches = matches
        self.towers = nn.ModuleList(
            nn.Sequential(*(conv_block(width, width) for _ in range(layers))) for width in parts.map_widths
        )
        self.labels = nn.ModuleList(nn.Linear(width, self.num_labels) for width in parts.map_widths)
        self.boxes = nn.ModuleList(nn.Linear(width, 5) for width in parts.map_widths)  # objectness, then distances
        for layer in self.boxes:
            nn.init.zeros_(layer.get_parameter("weight"))
            layer.get_parameter("bias").data = torch.tensor([-5.0, 0, 0, 0, 0])

    def forward(self, maps: Sequence[Tensor]) -> Candidates:
        boxes, objectness, label_logits, _ = self._cells(maps)
        log_p = (logsigmoid(objectness)[..., None] + label_logits.log_softmax(-1)).clamp(max=-1e-6)
        return Candidates(boxes, log_p - (1 - log_p.exp()).log(), objectness=objectness)

    def loss(self, maps: Sequence[Tensor], truth: TrueBoxes) -> dict[str, Tensor]:
        """A chosen cell's objectness learns the IoU of its box, so that the best box of an object scores highest."""
        boxes, objectness, label_logits, cells = self._cells(maps)
        terms = dict.fromkeys(("objects", "classes", "giou"), 0 * objectness.sum())
        for image, rows in enumerate(
            zip(truth.boxes.split(truth.counts), truth.labels.split(truth.counts), strict=True)
        ):
            true_boxes, true_labels = rows
            chosen, weight, target = self._assign(boxes[image].detach(), objectness[image].detach(), cells, true_boxes)
            of_objects = binary_cross_entropy_with_logits(objectness[image], target, reduction="none")
            focus = (objectness[image].sigmoid() - target).square()  # the quality focal loss of Li et al. (2020)
            labels = true_labels[:, None].expand_as(chosen)
            of_labels = cross_entropy(label_logits[image][chosen].transpose(1, 2), labels, reduction="none")
            of_boxes = giou_loss(boxes[image][chosen], true_boxes[:, None])
            terms["objects"] = terms["objects"] + OBJECT_WEIGHT * (focus * of_objects).sum() / self.matches**0.5
            terms["classes"] = terms["classes"] + LABEL_WEIGHT * (weight * of_labels).sum()
            terms["giou"] = terms["giou"] + BOX_WEIGHT * (weight * of_boxes).sum()
        return terms

    def _cells(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Boxes [G, K, 4], objectness [G, K], label logits [G, K, C], and each cell's centre and size [K, 4]."""
        outputs, label_logits, cells = [], [], []
        for level, tower, to_labels, to_boxes in zip(maps, self.towers, self.labels, self.boxes, strict=True):
            hidden = tower(level).flatten(2).transpose(1, 2)
            outputs.append(to_boxes(hidden).float())
            label_logits.append(to_labels(hidden).float())
            rows, columns = level.shape[2:]
            y, x = ((torch.arange(side, device=level.device) + 0.5) / side for side in (rows, columns))
            y, x = (grid.flatten() for grid in torch.meshgrid(y, x, indexing="ij"))
            cells.append(torch.stack([x, y, torch.full_like(x, 1 / columns), torch.full_like(y, 1 / rows)], dim=1))
        output, every = torch.cat(outputs, 1), torch.cat(cells)
        distances = FIRST_REACH * output[..., 1:].clamp(max=5).exp() * every[:, 2:].repeat(1, 2)
        boxes = torch.cat([every[:, :2] - distances[..., :2], every[:, :2] + distances[..., 2:]], dim=-1)
        return boxes, output[..., 0], torch.cat(label_logits, 1), every

    def _assign(self, boxes: Tensor, objectness: Tensor, cells: Tensor, true_boxes: Tensor) -> tuple[Tensor, ...]:
        """For one image: each true box's cells [N, M], their weights in its loss [N, M], and objectness targets [K]."""
        if not len(true_boxes):
            nothing = objectness.new_zeros(0, self.matches)
            return nothing.long(), nothing, torch.zeros_like(objectness)
        centres, halves = (true_boxes[:, :2] + true_boxes[:, 2:]) / 2, (true_boxes[:, 2:] - true_boxes[:, :2]) / 2
        reach = halves[:, None].maximum(cells[0, 2:])  # a box that is smaller than a cell still gets some
        inside = ((cells[:, :2] - centres[:, None]).abs() < reach).all(-1)  # [N, K]
        overlap = iou(true_boxes[:, None], boxes) * inside
        is_own = (overlap == overlap.amax(0)) & inside  # a cell serves the box that it overlaps most
        is_own |= inside & ~is_own.any(1, keepdim=True)  # or a small box in a larger one might never get a cell
        alignment = is_own * (overlap + 1e-3) ** OVERLAP_POWER * objectness.sigmoid() ** SCORE_POWER
        values, chosen = alignment.topk(min(self.matches, len(cells)))
        share = (values / values[:, :1].clamp(min=1e-30)).sqrt()
        quality = share * overlap.gather(1, chosen).amax(1, keepdim=True)
        target = torch.zeros_like(objectness).scatter_reduce(0, chosen.flatten(), quality.flatten(), "amax")
        return chosen, share / share.sum(1, keepdim=True).clamp(min=1), target
