"""A pooler that keeps the inner layout of a box and of a pair, as a line between two boxes or a hand on a cup needs.

A box is a grid over the finest map, and a smaller one over its surroundings in the coarsest. A pair is a grid over its
union box with a mask for each end, and a close view of the two places where its boxes are nearest. That is costly, so
a cheap score first chooses the pairs to look at.
"""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from sgp.batch import Batch, Features, Targets
from sgp.graph import UNKNOWN
from sgp.models.base import Parts
from sgp.models.layers.close_up import CloseUp
from sgp.models.layers.convolution import conv_block
from sgp.models.layers.geometry import PAIR_GEOMETRY, pair_geometry
from sgp.models.layers.pair_linear import PairLinear
from sgp.models.poolers import Pooler, union_boxes

BOX_GRID, SURROUNDINGS_GRID, UNION_GRID, CONTACT_GRID = 7, 3, 12, 5
BOX_MARGIN, SURROUNDINGS_MARGIN, UNION_MARGIN, CONTACT_REACH = 1, 4, 2, 4  # in cells of the finest map
PAIR_CHANNELS = 32  # of the map that pairs read
JITTER = 0.04  # of a box's size, in training: detected boxes are never exact
NEARNESS = 8  # an untrained score prefers near pairs by this much for a whole image's distance


class LayoutPooler(Pooler):
    def __init__(self, parts: Parts, *, width: PositiveInt, pairs_per_box: PositiveInt, close_up: bool = False) -> None:
        super().__init__(parts)
        self.width, self.pairs_per_box, channels = width, pairs_per_box, parts.map_widths[0]
        self.box = nn.Sequential(
            conv_block(channels, channels, stride=2), nn.Flatten(), nn.Linear(channels * 16, width)
        )
        self.surroundings = nn.Linear(parts.map_widths[-1] * SURROUNDINGS_GRID**2, width)
        self.reads_pixels, self.close_up = close_up, CloseUp(width, self.num_labels) if close_up else None
        self.relatedness = PairLinear(width, PAIR_GEOMETRY + 1, width, 64)
        self.relatedness_output = nn.Sequential(nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
        self.pair_map = nn.Conv2d(channels, PAIR_CHANNELS, 1)
        self.union = nn.Sequential(
            *(nn.Conv2d(PAIR_CHANNELS + 2, 32, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(64 * 9, width)),
        )
        self.contact = nn.Linear(2 * PAIR_CHANNELS * CONTACT_GRID**2, width)
        self.geometry = nn.Linear(PAIR_GEOMETRY + 1, width)
        self.pair = nn.Sequential(nn.ReLU(), nn.Linear(width, width))
        self.unseen = nn.Parameter(torch.randn(width))  # the features of a pair that was not looked at
        for layer in self.union[:6:2]:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))

    def forward(self, batch: Batch) -> Features:
        packing, boxes, maps = batch.packing, batch.map_boxes, batch.maps[0]
        if not len(maps):
            nothing = boxes.new_zeros(0, self.width)
            return Features(nothing, nothing, nothing[:, 0], self.close_up.labels(nothing) if self.close_up else None)
        if self.training:
            boxes = boxes + JITTER * torch.randn_like(boxes) * (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
        cell = torch.cat([boxes.new_full((1,), 1 / side) for side in (maps.shape[3], maps.shape[2])])

        def crops(level: Tensor, margin: int, grid: int) -> Tensor:
            grown = packing.by_image(_grown(boxes, margin * cell))
            return torch.cat([crop(*each, grid) for each in zip(level, grown, strict=True)])

        around = crops(batch.maps[-1], SURROUNDINGS_MARGIN, SURROUNDINGS_GRID).flatten(1)
        of_boxes, label_logits = self.box(crops(maps, BOX_MARGIN, BOX_GRID)) + self.surroundings(around), None
        if self.close_up:
            close, label_logits = self.close_up(batch, boxes)
            of_boxes = of_boxes + close
        of_boxes = of_boxes.relu()

        geometry, subjects, objects = pair_geometry(batch), boxes[packing.subject], boxes[packing.object]
        gap = (subjects[:, :2] - objects[:, 2:]).maximum(objects[:, :2] - subjects[:, 2:]).clamp(min=0).sum(1)
        geometry = torch.cat([geometry, (gap[:, None] / cell[0]).asinh()], dim=1)
        hidden = self.relatedness(of_boxes, geometry, of_boxes, packing)
        relatedness = self.relatedness_output(hidden)[:, 0] - NEARNESS * gap

        chosen = self._chosen(relatedness.detach(), batch)
        views = [
            self._views(of_image, subjects[rows], objects[rows], cell)
            for of_image, rows in zip(self.pair_map(maps), chosen, strict=True)
        ]
        unions, contacts, rows = (torch.cat([*each]) for each in (*zip(*views, strict=True), chosen))
        seen = self.pair(self.union(unions) + self.contact(contacts) + self.geometry(geometry[rows]))
        of_pairs = self.unseen.to(seen.dtype).expand(len(geometry), -1).index_copy(0, rows, seen)
        return Features(of_boxes, of_pairs, relatedness, label_logits)

    def loss(self, features: Features, targets: Targets) -> dict[str, Tensor]:
        assert features.relatedness is not None
        logits, related, is_known = (
            features.relatedness.float(),
            targets.predicates[:, 1:].sum(1),
            targets.predicates.sum(1),
        )
        terms = {"relatedness": binary_cross_entropy_with_logits(logits, related, is_known, reduction="sum")}
        if features.label_logits is not None:
            terms["close_up"] = cross_entropy(
                features.label_logits.float(), targets.labels, ignore_index=UNKNOWN, reduction="sum"
            )
        return terms

    def _chosen(self, relatedness: Tensor, batch: Batch) -> list[Tensor]:
        """For each image, the rows of its likeliest pairs."""
        packing, chosen, first = batch.packing, [], 0
        scores = relatedness.masked_fill(packing.pair_graph == packing.num_graphs, -torch.inf)
        for count in packing.node_counts or [len(batch.boxes) - 1]:
            pairs = count * (count - 1)
            chosen.append(first + scores[first : first + pairs].topk(min(pairs, self.pairs_per_box * count)).indices)
            first += pairs
        if not packing.node_counts:  # a lone padded image, as in an export: its real boxes say how many it gets
            wanted = (self.pairs_per_box * (packing.node_graph == 0).sum()).clamp(min=2)
            rows = chosen[0][torch.arange(len(chosen[0]), device=scores.device) < wanted]
            torch._check(rows.shape[0] > 1)
            return [rows]
        return chosen

    def _views(self, of_image: Tensor, subjects: Tensor, objects: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Of one image's pairs: the unions with their masks [P, D + 2, S, S], and the two contacts [P, *]."""
        unions = _grown(union_boxes(subjects, objects), UNION_MARGIN * cell)
        origin, size = unions[:, :2].repeat(1, 2), (unions[:, 2:] - unions[:, :2]).repeat(1, 2)
        masks = [_mask((each - origin) / size, UNION_GRID) for each in (subjects, objects)]
        facing = (subjects[:, :2].maximum(objects[:, :2]) + subjects[:, 2:].minimum(objects[:, 2:])) / 2
        nearest = torch.stack([facing.maximum(each[:, :2]).minimum(each[:, 2:]) for each in (subjects, objects)], 1)
        contacts = crop(of_image, _grown(nearest.flatten(0, 1).repeat(1, 2), CONTACT_REACH * cell), CONTACT_GRID)
        return torch.cat([crop(of_image, unions, UNION_GRID), *masks], 1), contacts.unflatten(0, (-1, 2)).flatten(1)


def crop(of_image: Tensor, boxes: Tensor, grid: int) -> Tensor:
    """[N, D, grid, grid] the mean of a map [D, h, w] over each part of each box [N, 4]; zero outside the map.

    It is two matrix products. Unlike a sampling of points, it misses no thin line in a large box.
    """
    width, rows, columns = of_image.shape
    down, across = (_shares(boxes[:, axis], boxes[:, axis + 2], grid, side) for axis, side in ((1, rows), (0, columns)))
    strips = (down.flatten(0, 1) @ of_image.permute(1, 2, 0).reshape(rows, -1)).view(-1, grid, columns, width)
    return (across[:, None] @ strips).permute(0, 3, 1, 2).contiguous()


def _shares(low: Tensor, high: Tensor, grid: int, cells: int) -> Tensor:
    """[N, grid, cells] each cell's share of each of `grid` equal parts, none of which is narrower than a cell."""
    step = (high - low)[:, None, None] * cells / grid
    centres = low[:, None, None] * cells + (torch.arange(grid, device=low.device)[:, None] + 0.5) * step
    half, index = step.clamp(min=1) / 2, torch.arange(cells, device=low.device)
    return ((centres + half).minimum(index + 1) - (centres - half).maximum(index)).clamp(min=0) / (2 * half)


def _mask(boxes: Tensor, grid: int) -> Tensor:
    """[N, 1, grid, grid] how much of each part of the unit square each box covers."""
    index = torch.arange(grid, device=boxes.device)
    x, y = (
        ((grid * boxes[:, 2:, None]).minimum(index + 1) - (grid * boxes[:, :2, None]).maximum(index)).clamp(min=0)
    ).unbind(1)
    return (y[:, :, None] * x[:, None, :])[:, None]


def _grown(boxes: Tensor, margin: Tensor) -> Tensor:
    return boxes + torch.cat([-margin, margin])
