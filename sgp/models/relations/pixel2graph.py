"""Pixel2Graph (Newell and Deng, 2017): relations are detected in the pixels, as boxes are, so no pair is enumerated.

A relation lies at the midpoint of its two boxes. A slot there gives its predicate and an embedding for each end, and
that end is the box i whose own embedding h_i is nearest.

    pull = the squared distance from an end's embedding to the h_i of its box
    push = sum over the pairs i, j of max(0, m - |h_i - h_j|)
"""

from functools import partial

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate, nll_loss, smooth_l1_loss

from sgp.batch import Batch, Scores, Targets, pair_position
from sgp.errors import SgpError
from sgp.graph import UNKNOWN
from sgp.models.base import Model, Parts
from sgp.models.layers.convolution import conv_block
from sgp.models.layers.heads import mlp, with_detector_evidence
from sgp.models.layers.scatter import weighted_sum
from sgp.models.layers.slots import Slots, cell_at, centre_of, grid_of

BOX_CHANNELS = 16  # for the boxes' centres, and as many for their areas
FLOOR = 1e-7  # the probability of a relation that no slot found
TERMS = ("entities", "relation_heatmap", "relation_slots", "push")


class Hourglass(nn.Module):
    """Newell et al. (2016): down to a coarse map and up again, with a skip at each scale."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.down = conv_block(width, width, stride=2)
        self.inner = Hourglass(width, depth - 1) if depth else conv_block(width, width)
        self.up = conv_block(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.up(maps + interpolate(self.inner(self.down(maps)), maps.shape[2:], mode="bilinear"))


class Pixel2Graph(Model):
    builds_on = "backbone"
    reads_maps = True

    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        depth: NonNegativeInt,
        slots: PositiveInt,
        embedding_width: PositiveInt,
        margin: PositiveFloat,
    ) -> None:
        super().__init__(parts)
        if not parts.map_widths:
            raise SgpError("model=pixel2graph reads pixels, so it needs a backbone")
        self.margin, self.embedding_width = margin, embedding_width + 2  # and the two coordinates of `_placed`
        self.label_channels = nn.Embedding(self.num_labels + 1, 2 * BOX_CHANNELS)  # the last is for an unknown label
        self.layers = nn.Sequential(
            conv_block(parts.map_widths[0] + 2 * BOX_CHANNELS + 2, width), Hourglass(width, depth)
        )
        self.boxes = mlp(2 * width + 4, 4 * width, self.embedding_width + self.num_labels)
        self.relations = Slots(width, slots, 2 * self.embedding_width + self.num_predicates - 1)

    def forward(self, batch: Batch) -> Scores:
        maps, _, h_i, label_logits = self._encoded(batch)
        packing, width, grid = batch.packing, self.embedding_width, grid_of(maps)
        found, first_pair = h_i.new_full((len(packing.subject) + 1, self.num_predicates - 1), FLOOR), 0
        is_real = packing.node_graph < packing.num_graphs
        for of_image, own, real in zip(maps, packing.by_image(h_i), packing.by_image(is_real), strict=True):
            if len(own) < 2:
                continue
            cells, probabilities, outputs = self.relations(of_image)
            ends = _placed(outputs[:, : 2 * width].unflatten(1, (2, width)), centre_of(cells, grid)[:, None])
            distances = (ends[:, :, None] - own).square().sum(3).masked_fill(~real, 1e9)  # [K, 2, N]
            nearness, nearest = (-distances).softmax(2).max(2)
            (subject, object_), count = nearest.unbind(1), real.sum()
            rows = torch.where(subject == object_, len(found) - 1, first_pair + pair_position(subject, object_, count))
            scores = (probabilities * nearness.prod(1))[:, None] * outputs[:, 2 * width :].softmax(1)
            found = found.scatter_reduce(0, rows[:, None].expand_as(scores), scores.to(found.dtype), "amax")
            first_pair += len(own) * (len(own) - 1)
        predicates = torch.cat([(1 - found.sum(1, keepdim=True)).clamp(min=FLOOR), found], 1)[:-1]
        label_logits = label_logits if self.training else with_detector_evidence(batch, label_logits)
        return Scores(batch.entity_scores(label_logits), predicates.log().log_softmax(1))

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """The paper's own terms, whatever `loss=` is."""
        if not batch.packing.num_graphs:  # one of several processes may get no image
            return dict.fromkeys(TERMS, 0 * self.label_channels.weight.sum())
        maps, centres, h_i, label_logits = self._encoded(batch)
        packing, grid = batch.packing, grid_of(maps)
        pair, predicate = targets.predicates[:, 1:].nonzero().unbind(1)
        ends = torch.stack([packing.subject[pair], packing.object[pair]], 1)
        of_heatmap = of_slots = 0 * maps.sum()
        for image in packing.pair_graph[targets.predicates.any(1)].unique().tolist():  # those that were annotated
            own = packing.pair_graph[pair] == image
            cells = cell_at(centres[ends[own]].mean(1), grid)
            losses = partial(self._losses, h_i[ends[own]], predicate[own], centre_of(cells, grid))
            heatmap, slots = self.relations.loss(maps[image], cells, losses)
            of_heatmap, of_slots = of_heatmap + heatmap, of_slots + slots
        apart = ((h_i[packing.subject] - h_i[packing.object]).square().sum(1) + 1e-6).sqrt()
        of_labels = nll_loss(label_logits.log_softmax(1), targets.labels, ignore_index=UNKNOWN, reduction="sum")
        return dict(zip(TERMS, (of_labels, of_heatmap, of_slots, (self.margin - apart).relu().sum()), strict=True))

    def _losses(self, h_ends: Tensor, predicates: Tensor, midpoints: Tensor, outputs: Tensor) -> Tensor:
        """[T, S] the pull and the cross-entropy of each true relation in each slot of its cell.

        Past a distance of 1 the pull grows linearly, or the few long relations would take all of the gradient.
        """
        width = self.embedding_width
        ends = _placed(outputs[..., : 2 * width].unflatten(2, (2, width)), midpoints[:, None, None])
        pull = smooth_l1_loss(ends, h_ends[:, None].expand_as(ends), reduction="none").sum(3).mean(2)
        return pull - outputs[..., 2 * width :].log_softmax(2).take_along_dim(predicates[:, None, None], 2)[..., 0]

    def _encoded(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Maps [G, D, h, w], the boxes' centres in cells [N, 2], their embeddings h_i [N, *] and label logits [N, C].

        The boxes and any given labels enter as extra channels.
        """
        maps, packing, grid = batch.maps[0], batch.packing, grid_of(batch.maps[0])
        low, high = (batch.map_boxes * grid.repeat(2)).unflatten(1, (2, 2)).unbind(1)
        centres, every = (low + high) / 2, centre_of(torch.arange(maps[0, 0].numel(), device=maps.device), grid)
        near_centre = (1 - (every - centres[:, None]).abs()).clamp(min=0).prod(2)  # [N, h * w] bilinear weights
        covered = ((every + 0.5).minimum(high[:, None]) - (every - 0.5).maximum(low[:, None])).clamp(min=0).prod(2)
        of_labels = self.label_channels(torch.where(batch.labels == UNKNOWN, self.num_labels, batch.labels))
        of_labels = of_labels * (packing.node_graph < packing.num_graphs)[:, None]
        painted = [
            torch.cat([labels[:, :BOX_CHANNELS].T @ centre, labels[:, BOX_CHANNELS:].T @ area, (every / grid).T - 0.5])
            for labels, centre, area in zip(*map(packing.by_image, (of_labels, near_centre, covered)), strict=True)
        ]
        maps = self.layers(torch.cat([maps, torch.stack(painted).unflatten(2, maps.shape[2:])], 1))
        at_centres = [own @ each.flatten(1).T for own, each in zip(packing.by_image(near_centre), maps, strict=True)]
        sides = (high - low).clamp(min=0.1)
        own, graph = torch.cat(at_centres), packing.node_graph
        of_image, _ = weighted_sum(own, 0 * own[:, :1], graph, packing.num_graphs + 1)  # the mean over its boxes
        outputs = self.boxes(torch.cat([own, of_image[graph], sides.log(), sides / grid], 1)).to(centres.dtype)
        h_i = _placed(outputs[:, : self.embedding_width], centres, reach=1)
        return maps, centres, h_i, outputs[:, self.embedding_width :]


def _placed(outputs: Tensor, place: Tensor, reach: float = 4) -> Tensor:
    """Embeddings [..., D] whose first two numbers are an offset from a `place`, so they differ from the first step."""
    return torch.cat([place + reach * outputs[..., :2], outputs[..., 2:]], -1)
