"""A blueprint is the plain description from which a model is built, for training and again from a run directory."""

import importlib.util
import sys
from dataclasses import dataclass, replace
from typing import Any

from sgp.batch import LOG_ZERO, Batch, Scores, as_cached
from sgp.errors import SgpError
from sgp.files import digest
from sgp.graph import Vocabulary
from sgp.models.backbones.backbone import Backbone, BackboneSettings
from sgp.models.base import Model, Parts
from sgp.settings import call


@dataclass(frozen=True)
class ModelSpec:
    name: str  # the value of `model=`
    target: str  # the class, as module.Class
    settings: dict[str, Any]
    backbone: BackboneSettings | None = None
    baseline: "ModelSpec | None" = None
    word_width: int = 0

    @property
    def backbone_name(self) -> str:
        if self.baseline:
            return self.baseline.backbone_name
        return self.backbone.name if self.backbone else "none"

    def build(self, vocabulary: Vocabulary) -> Model:
        backbone = Backbone(self.backbone) if self.backbone else None
        baseline = self.baseline.build(vocabulary) if self.baseline else None
        parts = Parts(vocabulary, backbone, baseline, self.word_width)
        model = call(model_class(self.target), parts, settings=self.settings, key="model")
        model.identity = digest(self.target, self.settings)
        return model


def model_class(target: str) -> type[Model]:
    """Find a model by name. A run directory supplies that name, so no module outside sgp is imported for it."""
    module, _, name = target.rpartition(".")
    if module.startswith("sgp.models.") and importlib.util.find_spec(module):
        importlib.import_module(module)
    if module not in sys.modules:
        raise SgpError(f"the model {target} is not part of sgp: import its module first, with imports=[{module}]")
    found = vars(sys.modules[module]).get(name)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise SgpError(f"{target} is not a subclass of sgp.models.base.Model")
    return found


def baseline_scores(baseline: Model, batch: Batch) -> Scores:
    """The baseline's output exactly as the cache holds it."""
    scores = baseline(batch)
    return Scores(as_cached(scores.entities.clamp(min=LOG_ZERO)), as_cached(scores.predicates.clamp(min=LOG_ZERO)))


def run_uncached(model: Model, batch: Batch) -> Scores:
    """The whole model on pixels and boxes: backbone, baseline, context."""
    if model.backbone is not None:
        batch = replace(batch, features=model.backbone(batch))
    if model.baseline is not None:
        batch = replace(batch, baseline=baseline_scores(model.baseline, batch))
    return model(batch)
