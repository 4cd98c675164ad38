"""The first stage: from pixels to feature maps."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d

from sgp.identity import identity
from sgp.models.backbones.backbone_settings import BackboneSettings


class Backbone(nn.Module):
    """A frozen pretrained network is loaded on first use, since cached features need none, and is not checkpointed."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__()
        self.settings = settings
        self.bf16 = False  # whether the network runs in it; the runtime decides
        self.register_buffer("mean", 255.0 * torch.tensor(settings.mean)[:, None, None], persistent=False)
        self.register_buffer("std", 255.0 * torch.tensor(settings.std)[:, None, None], persistent=False)
        self.network: nn.Module | None = None
        if settings.has_own_weights:
            self.load()
        else:
            self.register_state_dict_post_hook(_leave_out_network)
            self.register_load_state_dict_pre_hook(_keep_network)

    def load(self) -> nn.Module:
        if self.network is None:
            self.settings.weights_identity()
            self.network = self.settings.load_network().requires_grad_(False).to(self.mean)
        return self.network

    def train(self, mode: bool = True) -> Self:
        """The network keeps its pretrained batch statistics, so that an image does not depend on its batch."""
        self.training = mode
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        super().requires_grad_(requires_grad)
        for layer in getattr(self.network, "fixed", ()):
            layer.requires_grad_(False)
        return self

    def fingerprint(self) -> str:
        """Of all that decides its feature maps, wherever its weights lie."""
        settings = self.settings
        shape = settings.architecture, settings.canvas, settings.widths, settings.mean, settings.std
        own = settings.arguments, type(self.network) if settings.has_own_weights else None, self.state_dict()
        return identity(shape, settings.weights_identity(), own, self.bf16)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Maps [G, D, h, w], the finest first, from pixels [G, 3, H, W] in uint8."""
        if not len(pixels):  # a process may get none of a batch's images, which not every network accepts
            return tuple(each[:0] for each in self(pixels.new_zeros(1, *pixels.shape[1:])))
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            *finer, last = (each.to(self.mean.dtype) for each in self.load()((pixels - self.mean) / self.std))
        if last.shape[1] != self.settings.width:
            cells = adaptive_avg_pool1d(last.flatten(2).transpose(1, 2), self.settings.width)
            last = cells.transpose(1, 2).unflatten(2, last.shape[2:])
        return *finer, last


def _leave_out_network(backbone: Backbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in [name for name in state if name.startswith(f"{prefix}network.")]:
        del state[name]


def _keep_network(backbone: Backbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if backbone.network is not None:
        state.update(backbone.network.state_dict(prefix=f"{prefix}network."))
