"""The boxes of Pixel2Graph (Newell and Deng, 2017): a slot at a box's centre gives its label and its extent."""

from collections.abc import Sequence
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor

from sgp.batch import Candidates, TrueBoxes
from sgp.models.base import Parts
from sgp.models.detectors.base import Detector
from sgp.models.layers.slots import Slots, cell_at, centre_of, grid_of

EXTENT_WEIGHT = 2
FIRST_SIDE = 3  # cells, of an untrained box


class SlotDetector(Detector):
    def __init__(self, parts: Parts, *, slots: PositiveInt) -> None:
        super().__init__(parts)
        self.slots = Slots(parts.map_widths[0], slots, 4 + self.num_labels)  # the centre's offset, log sides, labels

    def forward(self, maps: Sequence[Tensor]) -> Candidates:
        boxes, logits, objectness, grid = [], [], [], grid_of(maps[0])
        for of_image in maps[0]:
            cells, probabilities, outputs = self.slots(of_image)
            centres, halves = centre_of(cells, grid) + outputs[:, :2], FIRST_SIDE / 2 * outputs[:, 2:4].exp()
            boxes.append(torch.cat([centres - halves, centres + halves], 1) / grid.repeat(2))
            logits.append((probabilities[:, None] * outputs[:, 4:].softmax(1)).logit(1e-6))
            objectness.append(probabilities.logit(1e-6))
        return Candidates(torch.stack(boxes), torch.stack(logits), objectness=torch.stack(objectness))

    def loss(self, maps: Sequence[Tensor], truth: TrueBoxes) -> dict[str, Tensor]:
        grid, of_heatmap, of_slots = grid_of(maps[0]), 0 * maps[0].sum(), 0 * maps[0].sum()
        in_cells = (truth.boxes * grid.repeat(2)).split(truth.counts)
        for of_image, boxes, labels in zip(maps[0], in_cells, truth.labels.split(truth.counts), strict=True):
            centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clamp(min=0.1)
            cells = cell_at(centres, grid)
            extents = torch.cat([centres - centre_of(cells, grid), (sides / FIRST_SIDE).log()], 1)
            heatmap, slots = self.slots.loss(of_image, cells, partial(_losses, extents, labels))
            of_heatmap, of_slots = of_heatmap + heatmap, of_slots + slots
        return {"box_heatmap": of_heatmap, "box_slots": of_slots}


def _losses(extents: Tensor, labels: Tensor, outputs: Tensor) -> Tensor:
    """[N, S] of each true box in each slot of its cell."""
    of_label = outputs[..., 4:].log_softmax(2).take_along_dim(labels[:, None, None], 2)[..., 0]
    return EXTENT_WEIGHT * (outputs[..., :4] - extents[:, None]).abs().sum(2) - of_label
