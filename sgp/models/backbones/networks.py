"""The networks behind the backbones: normalised pixels [G, 3, H, W] to a feature map [G, D, h, w]."""

import inspect
import math
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from sgp.data import hub
from sgp.errors import SgpError

# "dinov2" and "resnet" are released names for "transformers".
Architecture = Literal["transformers", "timm", "owlvit", "vgg16", "tiny", "dinov2", "resnet"]


def load_network(
    architecture: Architecture, source: str | None, revision: str | None, size: int, width: int
) -> nn.Module:
    if architecture == "tiny":
        return tiny(width)
    assert source is not None
    with hub.loading(source):
        if architecture == "timm":
            return TimmNetwork(source, revision, size).eval()
        network = {"owlvit": OwlNetwork, "vgg16": vgg16}.get(architecture, TransformersNetwork)
        return network(source, revision).eval()


class TransformersNetwork(nn.Module):
    """Any vision model that `AutoModel` loads. Of an image-text model, the vision tower."""

    def __init__(self, source: str, revision: str | None) -> None:
        super().__init__()
        model = hub.load_pretrained("AutoModel", source, revision, unused=("pooler.",))
        self.model = getattr(model, "vision_model", model)
        accepted = inspect.signature(self.model.forward).parameters
        if "pixel_values" not in accepted:
            raise SgpError(f"{source} is a {model.config.model_type} model, which does not read images")
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}

    def forward(self, pixels: Tensor) -> Tensor:
        return as_map(self.model(pixel_values=pixels, **self.options).last_hidden_state)


class TimmNetwork(nn.Module):
    def __init__(self, source: str, revision: str | None, size: int) -> None:
        import timm

        super().__init__()
        name = f"local-dir:{source}" if Path(source).is_dir() else f"hf-hub:{source}@{revision}"
        is_fixed = hub.read_json(source, "config.json", revision).get("pretrained_cfg", {}).get("fixed_input_size")
        options: dict[str, Any] = {"img_size": size} if is_fixed else {}
        self.model: Any = timm.create_model(name, pretrained=True, num_classes=0, **options)

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model.forward_features(pixels)
        channels_last = output.ndim == 4 and output.shape[1] == output.shape[2] != output.shape[3]
        return output.permute(0, 3, 1, 2) if channels_last else as_map(output)


class OwlNetwork(nn.Module):
    """The tokens that the heads of OWL-ViT and OWLv2 read: each patch times the class token, normalised."""

    def __init__(self, source: str, revision: str | None) -> None:
        super().__init__()
        detector = hub.load_pretrained("AutoModelForZeroShotObjectDetection", source, revision)
        self.model, self.layer_norm = getattr(detector, detector.config.model_type).vision_model, detector.layer_norm

    def forward(self, pixels: Tensor) -> Tensor:
        resized = pixels.shape[-1] != self.model.config.image_size
        tokens = self.model.post_layernorm(self.model(pixels, interpolate_pos_encoding=resized).last_hidden_state)
        return as_map(self.layer_norm(tokens[:, 1:] * tokens[:, :1]))


def as_map(output: Tensor) -> Tensor:
    """[G, D, h, w] from itself, or from tokens [G, *, D] that end in a square of patches."""
    if output.ndim == 4:
        return output
    side = math.isqrt(output.shape[1])
    return output[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))


def timm_hub_id(name: str) -> str:
    """Where the weights of a timm name such as "resnet18" are."""
    from timm.models import get_pretrained_cfg

    try:
        config = get_pretrained_cfg(name)
    except RuntimeError as error:
        raise SgpError(f"backbone.source={name}: {error}") from error
    if config is None or not config.hf_hub_id:
        raise SgpError(f"backbone.source={name} is neither a folder nor a pretrained model in timm.list_pretrained()")
    return config.hf_hub_id


def vgg16(source: str, revision: str | None) -> nn.Module:
    """VGG-16's convolutions without the last pooling, as in the paper, from weights under torchvision's names."""
    from safetensors import safe_open
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs["D"][:-1])
    with safe_open(hub.file(source, "model.safetensors", revision), "pt") as file:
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
