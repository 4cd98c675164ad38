"""Parts of a network as a user writes them, outside the package."""

from dataclasses import replace

import torch
from torch import nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, grid_sample, normalize

from sgp.batch import Candidates, Features, Scores, log_probabilities
from sgp.data.transforms import Transform
from sgp.models.backbones.networks import Network
from sgp.models.base import Model
from sgp.models.detectors.base import Detector
from sgp.models.poolers import Pooler


class Relabel(Transform):
    """Gives every box one label, so that a run shows whether it learned from the transformed examples."""

    def __init__(self, train, *, label: int):
        super().__init__(train)
        self.label = label

    def __call__(self, example):
        grey = example.image.convert("L")  # a transform need not return RGB
        return replace(example, image=grey, labels=torch.full_like(example.labels, self.label))


class Colours(Network):
    def __init__(self, *, channels: int):
        super().__init__()
        self.mix = nn.Conv2d(3, channels, 1)

    def forward(self, pixels):
        mixed = self.mix(2 * pixels - 1)
        return [avg_pool2d(mixed, 2), avg_pool2d(mixed, 4)]


def at_centres(batch):
    """[N, D] the last map at each box's centre."""
    points = batch.map_boxes[:, :2] + batch.map_boxes[:, 2:] - 1
    return grid_sample(batch.maps[-1][batch.packing.node_graph], points[:, None, None], align_corners=False).flatten(1)


class Centres(Pooler):
    """A pair gets its subject's features minus its object's, so its reverse gets others."""

    def __init__(self, parts, *, learned: bool):
        super().__init__(parts)
        self.width = parts.map_widths[-1]
        self.layer = nn.Linear(self.width, self.width) if learned else nn.Identity()

    def forward(self, batch):
        boxes = self.layer(at_centres(batch))
        return Features(boxes, boxes[batch.packing.subject] - boxes[batch.packing.object])


class Anchors(Detector):
    """A box of one size around each cell. It learns only the labels."""

    def __init__(self, parts, *, sides: tuple[float, float]):
        super().__init__(parts)
        self.sides, self.classifier = sides, nn.Conv2d(parts.map_widths[-1], self.num_labels, 5, padding=2)

    def forward(self, maps):
        logits = self.classifier(normalize(maps[-1]) * 4) - 4
        centres = torch.cartesian_prod(*((torch.arange(side) + 0.5) / side for side in logits.shape[2:])).flip(1)
        half = torch.tensor(self.sides) / 2
        boxes = torch.cat([centres - half, centres + half], 1)
        return Candidates(boxes.expand(len(logits), -1, -1), logits.flatten(2).mT)

    def loss(self, maps, truth):
        found = self(maps)
        image = torch.arange(len(truth.counts)).repeat_interleave(torch.tensor(truth.counts))
        present = torch.zeros_like(found.logits)
        present[image, torch.cdist(truth.boxes, found.boxes[0]).argmin(1), truth.labels] = 1
        return {"anchors": binary_cross_entropy_with_logits(found.logits, present, reduction="sum")}


class OnMaps(Model):
    """Labels a box from the feature maps alone."""

    builds_on = "backbone"
    reads_maps = True

    def __init__(self, parts):
        super().__init__(parts)
        self.labels, self.predicates = (
            nn.Linear(parts.map_widths[-1], self.num_labels),
            nn.Linear(4, self.num_predicates),
        )

    def forward(self, batch):
        offsets = batch.unit_boxes[batch.packing.subject] - batch.unit_boxes[batch.packing.object]
        return Scores(batch.entity_scores(self.labels(at_centres(batch))), log_probabilities(self.predicates(offsets)))


class RefinesOnMaps(OnMaps):
    builds_on = "baseline"
