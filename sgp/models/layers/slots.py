"""The output of Newell and Deng (2017): a heatmap marks where things are, and each such cell has a few slots."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from sgp.models.layers.convolution import conv_block

PEAKS = 100  # cells of an image that are read outside training


class Slots(nn.Module):
    """Each slot has a score and `outputs` numbers. Its methods take one image's map [D, h, w]."""

    def __init__(self, width: int, slots: int, outputs: int) -> None:
        super().__init__()
        self.heatmap = nn.Sequential(conv_block(width, width), last := nn.Conv2d(width, 1, 1))
        self.slots = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.ReLU(),
            nn.Linear(4 * width, slots * (1 + outputs)),
            nn.Unflatten(1, (slots, 1 + outputs)),
        )
        nn.init.constant_(last.get_parameter("bias"), -3)

    def forward(self, of_image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each slot of the hottest cells: its cell [K], its probability [K], and its outputs [K, *]."""
        heat, cells = self._heat(of_image).sigmoid().topk(min(PEAKS, of_image[0].numel()))
        slots = self._at(of_image, cells)
        probabilities = heat[:, None] * slots[..., 0].sigmoid()
        return cells[:, None].expand_as(probabilities).flatten(), probabilities.flatten(), slots[..., 1:].flatten(0, 1)

    def loss(self, of_image: Tensor, cells: Tensor, losses: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The heatmap's loss and the slots', for T true things at `cells` [T].

        `losses` gives [T, S] from the outputs [T, S, *] at each one's cell. Things are matched to slots by the
        Hungarian method, and those for which a cell has no slot left are not learned.
        """
        from scipy.optimize import linear_sum_assignment  # slow to import

        heat, slots = self._heat(of_image), self._at(of_image, cells)
        is_hot = torch.zeros_like(heat).index_fill(0, cells, 1)
        of_heatmap = binary_cross_entropy_with_logits(heat, is_hot, reduction="sum")
        # A slot's cross-entropy is softplus(score), less the score if the slot is matched.
        costs = losses(slots[..., 1:]) - slots[..., 0]
        on_host, places = costs.detach().nan_to_num().cpu().numpy(), cells.cpu().numpy()
        matched, share = np.zeros_like(on_host), np.zeros(len(places), on_host.dtype)
        for place in np.unique(places):
            rows = np.flatnonzero(places == place)
            things, chosen = linear_sum_assignment(on_host[rows])
            matched[rows[things], chosen], share[rows] = 1, 1 / len(rows)
        of_scores = nn.functional.softplus(slots[..., 0]).sum(1) @ costs.new_tensor(share)
        return of_heatmap, of_scores + (costs * costs.new_tensor(matched)).sum()

    def _heat(self, of_image: Tensor) -> Tensor:
        return self.heatmap(of_image[None]).flatten().to(self.slots[0].weight.dtype)

    def _at(self, of_image: Tensor, cells: Tensor) -> Tensor:
        return self.slots(of_image.flatten(1).T[cells]).to(self.slots[0].weight.dtype)


def grid_of(maps: Tensor) -> Tensor:
    """[2] the columns and the rows of maps [..., h, w]."""
    return torch.cat([torch.full((1,), side, device=maps.device) for side in (maps.shape[-1], maps.shape[-2])])


def cell_at(points: Tensor, grid: Tensor) -> Tensor:
    """[N] the cell, counted row by row, of each point [N, 2]. Points are measured in cells."""
    column, row = points.long().clamp(min=0).minimum(grid - 1).unbind(1)
    return row * grid[0] + column


def centre_of(cells: Tensor, grid: Tensor) -> Tensor:
    """[N, 2]"""
    return torch.stack([cells % grid[0], cells // grid[0]], 1) + 0.5
