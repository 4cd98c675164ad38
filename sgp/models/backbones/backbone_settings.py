"""What defines a backbone, and how the gaps in its configuration are filled from the network itself."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt

from sgp.data import hub
from sgp.data.examples import CANVAS_STEP, Canvas
from sgp.errors import SgpError
from sgp.identity import identity
from sgp.models.backbones import networks
from sgp.settings import call, find_class

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Architecture = Literal["transformers", "timm", "owlvit", "vgg16", "tiny", "own"]
Aspect = PositiveFloat | Literal["own"]  # the canvas's width over its height, or each image's own

_measured: dict[str, list[int]] = {}  # by the identity of a pretrained network's settings


@dataclass(frozen=True)
class BackboneSettings:
    name: str
    architecture: Architecture
    size: PositiveInt  # the canvas's longer side; with aspect=own, the side of a square of its area
    width: PositiveInt  # of the last map; a wider network's neighbouring channels are averaged
    fine_tuned: bool = False  # some run has trained it, or is to
    source: str | None = None  # a hub id or a folder
    revision: str | None = None
    keep_aspect: bool = False
    aspect: Aspect = 1
    strides: tuple[PositiveInt, ...] = ()  # of a timm network's maps; by default it gives only its last
    finer_widths: tuple[PositiveInt, ...] = ()  # of the maps before the last
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD
    text_width: int = 0  # of the class embeddings, if the checkpoint is an open-vocabulary detector
    checksum: str | None = None  # of the weights at `source`
    fp32: bool = False  # training ran it in fp32, so precision=auto does too
    target: str | None = None  # a `Network` of the user's, as module.Class
    arguments: dict[str, Any] = field(default_factory=dict)  # of that class
    code: str | None = field(default=None, compare=False)  # its identity, as it was trained
    local_copy: str | None = field(default=None, compare=False)  # a folder that is read in place of `source`

    @property
    def widths(self) -> tuple[int, ...]:
        return *self.finer_widths, self.width

    @property
    def canvas(self) -> Canvas:
        if self.aspect == "own":
            return Canvas(self.size, self.size, keep_aspect=False, follows_image=True)
        ratio = min(self.aspect, 1 / self.aspect)
        shorter = self.size if ratio == 1 else max(round(self.size * ratio / CANVAS_STEP), 1) * CANVAS_STEP
        return Canvas(*((self.size, shorter) if self.aspect >= 1 else (shorter, self.size)), self.keep_aspect)

    @property
    def title(self) -> str:
        """For tables: the checkpoint's name, where the configuration's does not describe it."""
        checkpoint = Path(self.source or self.name).name
        name, described = (re.sub(r"[\W_]", "", text.lower()) for text in (self.name, checkpoint))
        return self.name if name in described else checkpoint

    @property
    def location(self) -> str | None:
        """Where the network is loaded from."""
        return self.local_copy if self.local_copy and Path(self.local_copy).is_dir() else self.source

    @property
    def has_own_weights(self) -> bool:
        """Whether they are in the run's checkpoints, and not at `source`."""
        return self.fine_tuned or self.source is None

    def weights_identity(self) -> object:
        """What names the pretrained weights. A folder that holds others than the run was trained with is refused."""
        if self.has_own_weights:
            return None
        if not (self.location and Path(self.location).is_dir()):
            return self.checksum or (self.source, self.revision)
        found = hub.weights_checksum(self.location, None)
        if self.checksum not in (None, found):
            raise SgpError(
                f"the weights in {self.location} are not those that the run was trained with: "
                "restore them, or name a copy of the original files in backbone.source=DIR"
            )
        return found

    def load_network(self) -> networks.Network:
        if self.target:
            kind = find_class(self.target, networks.Network, "backbone")
            return call(kind, settings=self.arguments, key="backbone").eval()
        if (source := self.location) is None:
            return networks.tiny(self.width)
        with hub.loading(source):
            if self.architecture == "timm":
                return networks.TimmNetwork(source, self.revision, self.size, self.strides).eval()
            kinds = {"owlvit": networks.OwlNetwork, "vgg16": networks.vgg16}
            return kinds.get(self.architecture, networks.TransformersNetwork)(source, self.revision).eval()


def resolve(
    arguments: dict[str, Any],
    *,
    name: str,
    size: PositiveInt | None,
    train: bool,
    architecture: Architecture = "own",
    width: PositiveInt | None = None,
    source: str | None = None,
    revision: str | None = None,
    keep_aspect: bool = False,
    aspect: Aspect = 1,
    strides: tuple[PositiveInt, ...] = (),
    _target_: str | None = None,
) -> BackboneSettings:
    """From the `backbone` section, settings that will name the same network later, and from another folder.

    A size or a width of None is the checkpoint's own. `arguments` are for the class `_target_`.
    """
    if strides and architecture != "timm":
        raise SgpError("backbone.strides needs backbone=timm")
    settings = BackboneSettings(
        name, architecture, size or 224, width or 1, train, None, None, keep_aspect, aspect, strides
    )
    if architecture == "tiny":
        if not (size and width):
            raise SgpError("the tiny backbone needs backbone.size and backbone.width")
        return settings
    if _target_:
        own = replace(settings, target=_target_, arguments=arguments, mean=(0, 0, 0), std=(1, 1, 1))
        return _with_widths(replace(own, code=identity(find_class(_target_, networks.Network, "backbone"))), width)
    if not source:
        raise SgpError(f"backbone={name} needs backbone.source: a hub id or a folder")
    if (folder := Path(source).expanduser()).is_dir():
        source = str(folder.resolve())
    elif architecture == "timm" and "/" not in source:
        source = networks.timm_hub_id(source)
    revision = hub.pin_revision(source, revision)
    config, processor = (hub.read_json(source, file, revision) for file in ("config.json", hub.PROCESSOR))
    timm, vision = config.get("pretrained_cfg", {}), config.get("vision_config", config)
    settings = replace(
        settings,
        size=size or vision.get("image_size") or timm.get("input_size", [0])[-1] or 224,
        source=source,
        revision=revision,
        mean=tuple(timm.get("mean") or processor.get("image_mean", IMAGENET_MEAN)),
        std=tuple(timm.get("std") or processor.get("image_std", IMAGENET_STD)),
        checksum=hub.weights_checksum(source, revision),
    )
    return _with_owl_sizes(settings, size, width) if architecture == "owlvit" else _with_widths(settings, width)


def _with_widths(settings: BackboneSettings, most: int | None) -> BackboneSettings:
    """Measured on a blank image. Channels are never repeated, so `most` can only narrow the last map."""
    if (key := identity(settings, settings.code)) not in _measured:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            network, canvas = settings.load_network(), settings.canvas
            random_state = torch.get_rng_state()
            maps = network(torch.zeros(1, 3, canvas.height, canvas.width))
            if not torch.equal(random_state, torch.get_rng_state()):
                raise SgpError(
                    f"the backbone {settings.title} gives a random output, as a masked autoencoder does when it hides "
                    "patches, so it has no feature map: use a checkpoint of its encoder alone"
                )
        if isinstance(maps, torch.Tensor) or any(each.ndim != 4 for each in maps):
            raise SgpError(f"the backbone {settings.title} must return a list of maps, each of shape [G, D, h, w]")
        _measured[key] = [each.shape[1] for each in maps]
    *finer, last = _measured[key]
    return replace(settings, finer_widths=tuple(finer), width=min(last, most or last))


def _with_owl_sizes(settings: BackboneSettings, size: int | None, width: int | None) -> BackboneSettings:
    """Its pretrained heads read whole tokens, so the width cannot be chosen. OWLv2 was trained on padded images."""
    from transformers import AutoConfig  # config.json may leave out the sizes that are the class's defaults

    with hub.loading(str(settings.source)):
        config = AutoConfig.from_pretrained(settings.source, revision=settings.revision, trust_remote_code=False)
    if config.model_type not in hub.OWL_TYPES:
        raise SgpError(f"{settings.source} is a {config.model_type} model, not OWL-ViT or OWLv2")
    vision = config.vision_config
    if width not in (None, vision.hidden_size):
        raise SgpError(f"backbone.width={width}, but the tokens of {settings.source} are {vision.hidden_size} wide")
    return replace(
        settings,
        size=size or vision.image_size,
        width=vision.hidden_size,
        text_width=config.text_config.hidden_size,
        keep_aspect=settings.keep_aspect or config.model_type == "owlv2",
    )


def backbone_settings(section: dict[str, Any]) -> BackboneSettings:
    """With `_target_`, the keys that are not sgp's go to that class."""
    ours = ("name", "size", "train", "keep_aspect", "aspect", "_target_") if "_target_" in section else section
    arguments = {key: value for key, value in section.items() if key not in ours}
    return call(resolve, arguments, settings={key: section[key] for key in ours if key in section}, key="backbone")
