"""From a backbone's feature maps to maps that suit detection. Each is a choice of the config group `pyramid`."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from sgp.models.base import Parts, Stage
from sgp.models.layers.convolution import conv_block


class Pyramid(Stage):
    """Subclasses set `widths` and define `forward`."""

    widths: tuple[int, ...]  # of the maps that it gives

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """[G, D, h, w] each, the finest first."""
        raise NotImplementedError


class FeaturePyramid(Pyramid):
    """Lin et al. (2017): each map is joined with the coarser ones."""

    def __init__(self, parts: Parts, *, width: PositiveInt) -> None:
        from torchvision.ops import FeaturePyramidNetwork  # slow to import

        super().__init__(parts)
        self.widths = (width,) * len(parts.map_widths)
        self.network = FeaturePyramidNetwork(list(parts.map_widths), width)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.network(OrderedDict((str(level), each) for level, each in enumerate(maps))).values())


class ContextPyramid(Pyramid):
    """A feature pyramid with one more level, at which every cell attends to the whole image, as in RT-DETR.

    A box may be far larger than what a small backbone sees around its centre.
    """

    def __init__(self, parts: Parts, *, width: PositiveInt, layers: NonNegativeInt) -> None:
        super().__init__(parts)
        self.widths, wide = (width,) * (len(parts.map_widths) + 1), 2 * width
        self.down = conv_block(parts.map_widths[-1], wide, stride=2)
        self.context = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(wide, 4, 2 * wide, 0, batch_first=True, norm_first=True)
                for _ in range(layers)
            )
        )
        self.lateral = nn.ModuleList(conv_block(each, width, size=1) for each in (*parts.map_widths, wide))
        self.smooth = nn.ModuleList(conv_block(width, width) for _ in parts.map_widths)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        top = self.down(maps[-1])
        cells = self.context((top + _positions(top)).flatten(2).transpose(1, 2))
        levels = [self.lateral[-1](cells.transpose(1, 2).unflatten(2, top.shape[2:]).contiguous())]
        for level in reversed(range(len(maps))):
            from_above = interpolate(levels[0], maps[level].shape[2:])
            levels.insert(0, self.smooth[level](self.lateral[level](maps[level]) + from_above))
        return tuple(levels)


def _positions(maps: Tensor) -> Tensor:
    """[D, h, w] sines and cosines of each cell's row and column."""
    width, rows, columns = maps.shape[1:]
    frequencies = 100 ** -torch.linspace(0, 1, math.ceil(width / 4), device=maps.device)[:, None, None]
    y, x = torch.meshgrid(*(torch.arange(side, device=maps.device) for side in (rows, columns)), indexing="ij")
    angles = torch.cat([frequencies * y, frequencies * x])
    return torch.cat([angles.sin(), angles.cos()])[:width]
