"""A backbone turns pixels into one pooled vector for each box and one for each union box."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d

from sgp.batch import Batch, Features, as_cached
from sgp.files import digest, digest_tensors
from sgp.models.backbones.networks import Architecture, load_network, pin_revision

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class BackboneSettings:
    name: str
    architecture: Architecture
    size: PositiveInt  # every image is stretched to this square, so a batch needs no padding
    width: PositiveInt  # of the pooled features; a wider map's neighbouring channels are averaged
    train: bool
    source: str | None = None  # a hub id or a folder
    revision: str | None = None

    def pinned(self) -> Self:
        """Settings that will name the same weights later, and from another folder."""
        if self.source is None:
            return self
        source = str(Path(self.source).resolve()) if Path(self.source).is_dir() else self.source
        return replace(self, source=source, revision=pin_revision(source, self.revision))


class Backbone(nn.Module):
    """A frozen pretrained network is loaded on first use, and is no part of a checkpoint."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_MEAN)[:, None, None], persistent=False)
        self.register_buffer("std", 255 * torch.tensor(IMAGENET_STD)[:, None, None], persistent=False)
        own_weights = settings.train or settings.source is None
        self.network = self._load().requires_grad_(settings.train) if own_weights else None
        self._pretrained: list[nn.Module] = []  # in a list, which hides it from state_dict

    def _load(self) -> nn.Module:
        settings = self.settings
        return load_network(settings.architecture, settings.source, settings.revision, settings.width).eval()

    def train(self, mode: bool = True) -> Self:
        """The network keeps its pretrained batch statistics, so that an image does not depend on its batch."""
        self.training = mode
        return self

    def fingerprint(self) -> str:
        folder = Path(self.settings.source or "")
        local = sorted(folder.glob("*.safetensors")) if self.settings.source and folder.is_dir() else []
        changed = [file.stat().st_mtime_ns for file in local]
        return digest(asdict(self.settings), digest_tensors(self.state_dict()), changed)

    def feature_map(self, pixels: Tensor) -> Tensor:
        """[G, *, h, w] from [G, 3, H, W] uint8."""
        if self.network is None and not self._pretrained:
            self._pretrained.append(self._load().requires_grad_(False).to(pixels.device))
        network = self._pretrained[0] if self.network is None else self.network
        return network((pixels - self.mean) / self.std)

    def forward(self, batch: Batch) -> Features:
        assert batch.pixels is not None
        packing, boxes = batch.packing, batch.unit_boxes
        once = (packing.subject < packing.object).nonzero()[:, 0]  # [U]
        first, second = boxes[packing.subject[once]], boxes[packing.object[once]]
        unions = torch.cat([first.minimum(second)[:, :2], first.maximum(second)[:, 2:]], dim=1)

        owners = torch.cat([packing.node_graph, packing.pair_graph[once]])
        pooled = self._pool(self.feature_map(batch.pixels), torch.cat([boxes, unions]), owners)
        pooled = pooled if self.training else as_cached(pooled)

        row = torch.zeros_like(packing.subject)
        row[once] = row[packing.reverse[once]] = len(boxes) + torch.arange(len(once), device=once.device)
        return Features(pooled[: len(boxes)], pooled[row])

    def _pool(self, maps: Tensor, unit_boxes: Tensor, owners: Tensor) -> Tensor:
        """The mean of its image's map inside each box."""
        from torchvision.ops import roi_align  # slow to import, and not needed once features are cached

        if not len(unit_boxes):
            return unit_boxes.new_zeros(0, self.settings.width) + 0 * maps.sum()
        height, width = maps.shape[2:]
        corners = unit_boxes.clamp(0, 1) * unit_boxes.new_tensor([width, height, width, height])
        rois = torch.cat([owners[:, None].to(corners.dtype), corners], dim=1)
        pooled = roi_align(maps.to(rois.dtype).contiguous(), rois, output_size=1, aligned=True).flatten(1)
        return adaptive_avg_pool1d(pooled, self.settings.width)
