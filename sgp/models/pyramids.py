"""From a backbone's feature maps to maps that suit detection. Each is a choice of the config group `pyramid`."""

from collections import OrderedDict
from collections.abc import Sequence

from pydantic import PositiveInt
from torch import Tensor

from sgp.models.base import Parts, Stage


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
