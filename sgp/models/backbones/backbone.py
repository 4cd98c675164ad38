"""A backbone turns images into feature maps, and those into one pooled vector for each box and each union box."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d

from sgp.batch import Batch, Features, as_cached
from sgp.identity import identity
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.models.backbones.networks import load_network
from sgp.models.backbones.pooling import pool_boxes


class Backbone(nn.Module):
    """A frozen pretrained network is loaded on first use, since cached features need none, and is not checkpointed."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__()
        self.settings = settings
        self.bf16 = False  # whether the network runs in it; the runtime decides
        self.register_buffer("mean", 255 * torch.tensor(settings.mean)[:, None, None], persistent=False)
        self.register_buffer("std", 255 * torch.tensor(settings.std)[:, None, None], persistent=False)
        self.network: nn.Module | None = None
        if settings.has_own_weights:
            self.load()
        else:
            self.register_state_dict_post_hook(_leave_out_network)
            self.register_load_state_dict_pre_hook(_keep_network)

    def load(self) -> nn.Module:
        if self.network is None:
            settings = self.settings
            settings.weights_identity()
            network = load_network(
                settings.architecture, settings.location, settings.revision, settings.size, settings.width
            )
            self.network = network.eval().requires_grad_(settings.train).to(self.mean)
        return self.network

    def train(self, mode: bool = True) -> Self:
        """The network keeps its pretrained batch statistics, so that an image does not depend on its batch."""
        self.training = mode
        return self

    @property
    def trainable(self) -> bool:
        return any(weight.requires_grad for weight in self.parameters())

    def fingerprint(self) -> str:
        """Of all that decides its feature maps, wherever its weights lie."""
        settings = self.settings
        shape = settings.architecture, settings.size, settings.width, settings.mean, settings.std
        return identity(shape, settings.weights_identity(), identity(self.state_dict()), self.bf16)

    def preprocess(self, images: Sequence[Image.Image]) -> Tensor:
        """Pixels [G, 3, H, W] in uint8, from RGB images of any size."""
        size = self.settings.size
        pixels = np.empty((len(images), 3, size, size), np.uint8)
        for resized, image in zip(pixels, images, strict=True):
            resized[:] = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
        return torch.from_numpy(pixels)

    def feature_map(self, pixels: Tensor | None) -> Tensor:
        """[G, D, h, w] from the pixels that `preprocess` gives."""
        assert pixels is not None
        with torch.autocast(pixels.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            maps = self.load()((pixels - self.mean) / self.std).to(self.mean.dtype)
        if maps.shape[1] != self.settings.width:
            cells = adaptive_avg_pool1d(maps.flatten(2).transpose(1, 2), self.settings.width)
            maps = cells.transpose(1, 2).unflatten(2, maps.shape[2:])
        return maps if maps.requires_grad else as_cached(maps)

    def maps_of(self, batch: Batch) -> Tensor:
        """[G, D, h, w] the batch's feature maps, computed from its pixels if it has none."""
        return self.feature_map(batch.pixels) if batch.maps is None else batch.maps

    def forward(self, batch: Batch) -> Features:
        maps = self.maps_of(batch)
        packing, boxes = batch.packing, batch.unit_boxes
        once, union_of_pair = packing.unordered_pairs()
        first, second = boxes[packing.subject[once]], boxes[packing.object[once]]
        unions = torch.cat([first.minimum(second)[:, :2], first.maximum(second)[:, 2:]], dim=1)
        with torch.autocast(maps.device.type, enabled=False):
            of_boxes = pool_boxes(maps, boxes, packing.node_counts)
            of_unions = pool_boxes(maps, unions, [count * (count - 1) // 2 for count in packing.node_counts])
        if not maps.requires_grad:
            of_boxes, of_unions = as_cached(of_boxes), as_cached(of_unions)
        return Features(of_boxes, of_unions[union_of_pair])


def _leave_out_network(backbone: Backbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in [name for name in state if name.startswith(f"{prefix}network.")]:
        del state[name]


def _keep_network(backbone: Backbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if backbone.network is not None:
        state.update(backbone.network.state_dict(prefix=f"{prefix}network."))
