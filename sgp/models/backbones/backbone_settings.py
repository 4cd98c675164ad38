"""What defines a backbone, and how a configuration's gaps are filled from the pretrained checkpoint."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch
from pydantic import PositiveFloat, PositiveInt

from sgp.data import hub
from sgp.errors import SgpError
from sgp.models.backbones.networks import Architecture, load_network, timm_hub_id

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class BackboneSettings:
    name: str
    architecture: Architecture
    size: PositiveInt  # every image is resized to this square, so a batch needs no padding
    width: PositiveInt  # of the feature map; a wider network's neighbouring channels are averaged
    train: bool
    source: str | None = None  # a hub id or a folder
    revision: str | None = None
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD
    text_width: int = 0  # of the class embeddings, if the checkpoint is an open-vocabulary detector
    fine_tuned: bool = False  # frozen now, but at weights that an earlier run trained
    checksum: str | None = None  # of the weights at `source`
    fp32: bool = False  # training ran it in fp32, so precision=auto does too
    local_copy: str | None = field(default=None, compare=False)  # a folder that is read in place of `source`

    @property
    def location(self) -> str | None:
        """Where the network is loaded from."""
        return self.local_copy if self.local_copy and Path(self.local_copy).is_dir() else self.source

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

    @property
    def has_own_weights(self) -> bool:
        """Whether they are in the run's checkpoints, and not at `source`."""
        return self.train or self.fine_tuned or self.source is None


@dataclass(frozen=True, kw_only=True)
class BackboneConfig:
    """The `backbone` section. A size or a width of None is the checkpoint's own."""

    name: str
    architecture: Architecture
    size: PositiveInt | None
    width: PositiveInt | None
    train: bool
    source: str | None = None
    revision: str | None = None

    def resolve(self) -> BackboneSettings:
        """Settings that will name the same weights and preprocessing later, and from another folder."""
        if self.architecture == "tiny":
            if not (self.size and self.width):
                raise SgpError("the tiny backbone needs backbone.size and backbone.width")
            return BackboneSettings(**asdict(self))
        if not (source := self.source):
            raise SgpError(f"backbone={self.name} needs backbone.source: a hub id or a folder")
        if (folder := Path(source).expanduser()).is_dir():
            source = str(folder.resolve())
        elif self.architecture == "timm" and "/" not in source:
            source = timm_hub_id(source)
        revision = hub.pin_revision(source, self.revision)
        config, processor = (hub.read_json(source, name, revision) for name in ("config.json", hub.PROCESSOR))
        timm, vision = config.get("pretrained_cfg", {}), config.get("vision_config", config)
        settings = BackboneSettings(
            self.name,
            self.architecture,
            size=self.size or vision.get("image_size") or timm.get("input_size", [0])[-1] or 224,
            width=self.width or 1,
            train=self.train,
            source=source,
            revision=revision,
            mean=tuple(timm.get("mean") or processor.get("image_mean", IMAGENET_MEAN)),
            std=tuple(timm.get("std") or processor.get("image_std", IMAGENET_STD)),
            checksum=hub.weights_checksum(source, revision),
        )
        if self.architecture == "owlvit":
            return _with_owl_sizes(settings, self)
        if self.width:
            return settings
        with torch.no_grad():
            network = load_network(self.architecture, source, revision, settings.size, 0)
            return replace(settings, width=network(torch.zeros(1, 3, settings.size, settings.size)).shape[1])


def _with_owl_sizes(settings: BackboneSettings, asked: BackboneConfig) -> BackboneSettings:
    """Its pretrained heads read whole tokens, so the width cannot be chosen."""
    from transformers import AutoConfig  # config.json may leave out the sizes that are the class's defaults

    with hub.loading(str(settings.source)):
        config = AutoConfig.from_pretrained(settings.source, revision=settings.revision, trust_remote_code=False)
    if config.model_type not in hub.OWL_TYPES:
        raise SgpError(f"{settings.source} is a {config.model_type} model, not OWL-ViT or OWLv2")
    vision = config.vision_config
    if asked.width not in (None, vision.hidden_size):
        raise SgpError(
            f"backbone.width={asked.width}, but the tokens of {settings.source} are {vision.hidden_size} wide"
        )
    size, text_width = asked.size or vision.image_size, config.text_config.hidden_size
    return replace(settings, size=size, width=vision.hidden_size, text_width=text_width)
