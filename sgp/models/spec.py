"""The plain description from which a model is built, for training and again from a run directory."""

from dataclasses import dataclass
from typing import Any

from sgp.errors import SgpError
from sgp.graph import Task, Vocabulary
from sgp.models.backbones.backbone import Backbone
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.models.base import Model, Parts
from sgp.models.detectors.token_detector import Detector
from sgp.settings import call, find_class

MAX_LABELS = 10_000  # counts of label pairs are a dense [C, C] table


@dataclass(frozen=True)
class ModelSpec:
    name: str  # the value of `model=`
    target: str  # the class, as module.Class
    settings: dict[str, Any]
    backbone: BackboneSettings | None = None  # if it equals the detector's, the two share one network
    baseline: "ModelSpec | None" = None
    word_width: int = 0
    detector: "ModelSpec | None" = None

    @property
    def model_class(self) -> type[Model]:
        return find_class(self.target, Model, "model")

    @property
    def is_detector(self) -> bool:
        return issubclass(self.model_class, Detector)

    @property
    def feature_backbone(self) -> BackboneSettings | None:
        """Its own, or its baseline's."""
        return self.baseline.feature_backbone if self.baseline else self.backbone

    @property
    def backbone_name(self) -> str:
        return self.feature_backbone.name if self.feature_backbone else "none"

    @property
    def tasks(self) -> tuple[Task, ...]:
        served = {
            Task.PREDCLS: not self.is_detector,
            Task.SGCLS: self.feature_backbone,
            Task.SGDET: self.is_detector or self.detector or (self.baseline and self.baseline.detector),
        }
        return tuple(task for task in Task if served[task])

    def build(self, vocabulary: Vocabulary) -> Model:
        if len(vocabulary.labels) > MAX_LABELS:
            raise SgpError(f"{len(vocabulary.labels):,} labels are past the limit of {MAX_LABELS:,}")
        detector = self.detector.build(vocabulary) if self.detector else None
        if not isinstance(detector, Detector | None):
            raise SgpError(f"{type(detector).__name__} is not a detector")
        if detector and detector.spec.backbone == self.backbone:
            backbone: Backbone | None = detector.backbone
        else:
            backbone = Backbone(self.backbone) if self.backbone else None
        baseline = self.baseline.build(vocabulary) if self.baseline else None
        parts = Parts(vocabulary, backbone, baseline, self.word_width, detector)
        model = call(self.model_class, parts, settings=self.settings, key="model")
        model.spec = self
        return model
