"""The networks behind the backbones: from normalised pixels [G, 3, H, W] to feature maps [G, D, h, w]."""

import inspect
import math
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sgp.data import hub
from sgp.errors import SgpError
from sgp.models.layers.winograd import use_winograd


class Network(nn.Module):
    """A backbone of your own takes `(*, settings...)`, and gets pixels from 0 to 1, which it normalises itself."""

    fixed: tuple[nn.Module, ...] = ()  # first layers that stay as they are when the rest trains

    def __init__(self) -> None:
        super().__init__()

    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        """The finest map first. Each spans the whole input; sgp measures their strides and widths."""
        raise NotImplementedError


class TransformersNetwork(Network):
    """Any vision model that `AutoModel` loads. Of an image-text model, the vision tower."""

    def __init__(self, source: str, revision: str | None) -> None:
        super().__init__()
        model = hub.load_pretrained("AutoModel", source, revision, unused=("pooler.",))
        self.model = getattr(model, "vision_model", model)
        accepted = inspect.signature(self.model.forward).parameters
        if "pixel_values" not in accepted:
            raise SgpError(f"{source} is a {model.config.model_type} model, which does not read images")
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}

    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        return [as_map(self.model(pixel_values=pixels, **self.options).last_hidden_state, pixels)]


class TimmNetwork(Network):
    """Its last map; or with `strides`, its maps at those strides, and none of the layers after them.

    The stages before the first of those maps are fixed: their edges suit any image, and they cost most to train.
    """

    def __init__(self, source: str, revision: str | None, size: int, strides: Sequence[int]) -> None:
        super().__init__()
        timm = _timm()
        name = f"local-dir:{source}" if Path(source).is_dir() else f"hf-hub:{source}@{revision}"
        is_fixed = hub.read_json(source, "config.json", revision).get("pretrained_cfg", {}).get("fixed_input_size")
        options: dict[str, Any] = {"img_size": size} if is_fixed else {}
        with torch.device("meta") if strides else nullcontext():  # only to learn its strides
            model: Any = timm.create_model(name, pretrained=not strides, num_classes=0, **options)
        self.has_strides = bool(strides)
        if strides:
            levels = {level["reduction"]: index for index, level in enumerate(model.feature_info)}
            if not set(strides) <= levels.keys():
                raise SgpError(f"backbone.strides={list(strides)}, but {source} has maps at {list(levels)}")
            indices = [levels[stride] for stride in sorted(strides)]
            model = timm.create_model(name, pretrained=True, features_only=True, out_indices=indices, **options)
            finest, children = model.feature_info.module_name()[0], [*model.named_children()]
            first = next((at for at, (child, _) in enumerate(children) if child == finest.replace(".", "_")), 0)
            self.fixed = tuple(layer for _, layer in children[:first])
            model.to(memory_format=torch.channels_last)  # a quarter faster on a CPU
            use_winograd(model)
        self.model = model

    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        if self.has_strides:
            outputs = [each.contiguous() for each in self.model(pixels.contiguous(memory_format=torch.channels_last))]
        else:
            outputs = [self.model.forward_features(pixels)]
        channels_last = str(getattr(self.model, "output_fmt", "")).endswith("NHWC")
        return [each.permute(0, 3, 1, 2) if channels_last else as_map(each, pixels) for each in outputs]


class OwlNetwork(Network):
    """The tokens that the heads of OWL-ViT and OWLv2 read: each patch times the class token, normalised."""

    def __init__(self, source: str, revision: str | None) -> None:
        super().__init__()
        detector = hub.load_pretrained("AutoModelForZeroShotObjectDetection", source, revision)
        self.model, self.layer_norm = getattr(detector, detector.config.model_type).vision_model, detector.layer_norm

    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        resized = set(pixels.shape[2:]) != {self.model.config.image_size}
        tokens = self.model.post_layernorm(self.model(pixels, interpolate_pos_encoding=resized).last_hidden_state)
        return [as_map(self.layer_norm(tokens[:, 1:] * tokens[:, :1]), pixels)]


class Layers(nn.Sequential, Network):
    def forward(self, pixels: Tensor) -> Sequence[Tensor]:
        return [super().forward(pixels)]


def as_map(output: Tensor, pixels: Tensor) -> Tensor:
    """[G, D, h, w] from itself, or from tokens [G, *, D] that end in a square of patches."""
    if output.ndim == 4:
        return output
    if pixels.shape[2] != pixels.shape[3]:
        raise SgpError("a backbone that gives tokens needs a square canvas: leave backbone.aspect at 1")
    side = math.isqrt(output.shape[1])
    return output[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))


def _timm() -> Any:
    """timm imports W&B if it can, for its own training scripts, which doubles its time to import."""
    hidden: Any = sys.modules.setdefault("wandb", None)  # type: ignore[arg-type]
    try:
        return import_module("timm")
    finally:
        if hidden is None:
            del sys.modules["wandb"]


def timm_hub_id(name: str) -> str:
    """Where the weights of a timm name such as "resnet18" are."""
    try:
        config = _timm().models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise SgpError(f"backbone.source={name}: {error}") from error
    if config is None or not config.hf_hub_id:
        raise SgpError(f"backbone.source={name} is neither a folder nor a pretrained model in timm.list_pretrained()")
    return config.hf_hub_id


def vgg16(source: str, revision: str | None) -> Network:
    """VGG-16's convolutions without the last pooling, as in the paper, from weights under torchvision's names."""
    from safetensors import safe_open
    from torchvision.models import vgg

    layers = Layers(*vgg.make_layers(vgg.cfgs["D"][:-1]))
    with safe_open(hub.file(source, "model.safetensors", revision), "pt") as file:
        layers.load_state_dict({name: file.get_tensor(f"features.{name}") for name in layers.state_dict()})
    return layers


def tiny(width: int) -> Network:
    """Three convolutions. Each output sees 17 pixels square, and nothing is normalised over the image."""
    if width < 4:
        raise SgpError(f"backbone.width={width}: the tiny backbone needs 4 or more")
    layers = Layers(
        *(nn.Conv2d(3, width // 4, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(width // 4, width // 2, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Conv2d(width // 2, width, 3, padding=1), nn.ReLU()),
    )
    for convolution in layers[::2]:
        nn.init.kaiming_normal_(convolution.get_parameter("weight"))
    return layers
