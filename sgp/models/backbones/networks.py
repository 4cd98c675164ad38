"""The convolutional and transformer networks behind the backbones: [G, 3, H, W] pixels to a [G, D, h, w] map."""

import re
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from sgp.errors import SgpError

Architecture = Literal["dinov2", "resnet", "vgg16", "tiny"]


class Dinov2(nn.Module):
    def __init__(self, source: str, revision: str | None) -> None:
        from transformers import Dinov2Model

        super().__init__()
        self.model = Dinov2Model.from_pretrained(source, revision=revision, use_safetensors=True)

    def forward(self, pixels: Tensor) -> Tensor:
        side = pixels.shape[-1] // self.model.config.patch_size
        patches = self.model(pixels).last_hidden_state[:, 1:]  # without the class token
        return patches.transpose(1, 2).unflatten(2, (side, side))


class ResNet(nn.Module):
    def __init__(self, source: str, revision: str | None) -> None:
        from transformers import ResNetForImageClassification

        super().__init__()
        whole = ResNetForImageClassification.from_pretrained(source, revision=revision, use_safetensors=True)
        self.model = whole.resnet

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels).last_hidden_state


def vgg16(source: str, revision: str | None) -> nn.Module:
    """VGG-16's convolutions without the last pooling, as in the paper, from weights under torchvision's names."""
    from safetensors import safe_open
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs["D"][:-1])
    with safe_open(_file(source, "model.safetensors", revision), "pt") as file:
        layers.load_state_dict({name: file.get_tensor(f"features.{name}") for name in layers.state_dict()})
    return layers


def tiny(width: int) -> nn.Module:
    """Three convolutions. Each output sees 17 pixels square, and nothing is normalised over the image."""
    if width < 4:
        raise SgpError(f"backbone.width={width}: the tiny backbone needs 4 or more")
    layers = nn.Sequential(
        *(nn.Conv2d(3, width // 4, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(width // 4, width // 2, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(width // 2, width, 3, padding=1), nn.ReLU()),
    )
    for convolution in layers[::2]:
        nn.init.kaiming_normal_(convolution.get_parameter("weight"))
    return layers


def load_network(architecture: Architecture, source: str | None, revision: str | None, width: int) -> nn.Module:
    if architecture == "tiny":
        return tiny(width)
    if source is None:
        raise SgpError(f"a {architecture} backbone needs backbone.source: a hub id or a folder")
    try:
        with torch.random.fork_rng(devices=[]):  # a run must not depend on whether its features were already cached
            return {"dinov2": Dinov2, "resnet": ResNet, "vgg16": vgg16}[architecture](source, revision)
    except OSError as error:
        raise _unavailable(source, error) from error


def pin_revision(source: str, revision: str | None) -> str | None:
    """The commit that a hub model's branch or tag means today. A folder has none."""
    if Path(source).is_dir():
        return None
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    return _file(source, "config.json", revision).parent.name


def _file(source: str, name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    if Path(source).is_dir():
        return Path(source, name)
    try:
        return Path(hf_hub_download(source, name, revision=revision))
    except (OSError, ValueError) as error:
        raise _unavailable(source, error) from error


def _unavailable(source: str, error: Exception) -> SgpError:
    return SgpError(f"cannot load the backbone {source}; backbone.source=DIR names a local copy ({error})")
