"""Runs of format 1, as this release reads them. Every old name is mapped here, and nowhere else."""

import re
from typing import Any

import torch
from torch import Tensor

from sgp.models.base import Model
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.relations.baseline import Baseline
from sgp.models.relations.gpi_plus import GPIPlus

DETR = "facebook/detr-resnet-50"
LOSS_KEYS = ("entity_weight", "no_relation_weight")

# The first part of a weight's name in format 1, and what stands for it now.
_HEADS = {
    "entity_features": "entity_head.normalise",
    "label_embedding": "relation_head.box_encoder.label_embedding",
    "box_look": "relation_head.box_encoder.box_projection",
    "union_look": "relation_head.pair_encoder.union_projection",
    "prior": "relation_head.classifier.prior",
}
RENAMED: dict[type[Model], dict[str, str]] = {
    Baseline: _HEADS
    | {
        "entity_head": "entity_head.classifier",
        "pair": "relation_head.classifier.pair",
        "predicate_head": "relation_head.classifier.layers",
    },
    GPIPlus: _HEADS
    | {
        "label_gpi": "entity_head.context",
        "rho_entity": "entity_head.classifier",
        "label_words": "relation_head.box_encoder.label_words",
        "word_embedding": "relation_head.box_encoder.word_embedding",
        "predicate_gpi": "relation_head.context",
        "rho_relation_input": "relation_head.classifier.pair",
        "rho_relation": "relation_head.classifier.layers",
    },
}


def with_present_targets(value: Any) -> Any:
    """Classes under the names of the modules that hold them now."""
    if isinstance(value, dict):
        return {key: with_present_targets(each) for key, each in value.items()}
    if value == "sgp.models.detector.Detector":
        return "sgp.models.detectors.token_detector.Detector"
    if isinstance(value, str):
        return re.sub(r"^sgp\.models\.(?!losses)(\w+\.\w+)$", r"sgp.models.relations.\1", value)
    return value


def record_from_v1(content: dict[str, Any]) -> dict[str, Any]:
    """The content of run.json."""
    renamed = {"model" if key == "blueprint" else key: value for key, value in content.items()}
    return renamed | {"model": _spec_from_v1(renamed.get("model")), "detector": {"source": DETR}}


def _spec_from_v1(spec: Any) -> Any:
    """Format 1 did not record its backbone's precision. It predicted in fp32, so that is kept."""
    if not isinstance(spec, dict):
        return spec
    backbone = spec.get("backbone")
    return spec | {"backbone": backbone and {**backbone, "fp32": True}, "baseline": _spec_from_v1(spec.get("baseline"))}


def config_from_v1(config: dict[str, Any]) -> dict[str, Any]:
    """The content of config.yaml. Format 1 had one loss and one optimiser, and ignored other keys of `loss`."""
    weights = {key: value for key, value in config.get("loss", {}).items() if key in LOSS_KEYS}
    return config | {
        "loss": {"_target_": "sgp.models.losses.CrossEntropy", **weights},
        "optimizer": {"_target_": "torch.optim.AdamW", "fused": True},
    }


def checkpoint_from_v1(state: dict[str, Any], model: Model) -> dict[str, Any]:
    """A checkpoint for `model`. Its dense priors become sparse, and the optimiser's state is keyed by name."""
    weights: dict[str, Tensor] = {}
    modules = dict(model.named_modules())
    for old_name, value in state["model"].items():
        name = _renamed(old_name, model)
        if isinstance(modules.get(name), FrequencyBias):
            weights |= {f"{name}.{key}": part for key, part in FrequencyBias.state_of_table(value).items()}
        else:
            weights[name] = value
    for name, module in modules.items():
        if type(module) is Baseline:  # it had no word vectors
            words = f"{name}.relation_head.box_encoder.label_words".lstrip(".")
            weights[words] = torch.zeros(module.num_labels, 0)
    if not (step := state.get("step")):
        return state | {"model": weights}

    # Format 1 numbered the trainable weights in the checkpoint's order, with those of a pretrained backbone last.
    trainable = {name for name, weight in model.named_parameters() if weight.requires_grad}
    names = [name for name in weights if name in trainable]
    pretrained = model.own_backbone is not None and model.own_backbone.settings.source is not None
    numbered = sorted(names, key=lambda name: pretrained and name.startswith("own_backbone."))
    moments = {numbered[number]: moment for number, moment in step["moments"].items()}
    return state | {
        "model": weights,
        "step": {"moments": moments, "averages": dict(zip(names, step["averages"], strict=False))},
    }


def _renamed(name: str, model: Model) -> str:
    first, dot, rest = name.partition(".")
    if first == "baseline" and model.baseline is not None:
        return f"baseline.{_renamed(rest, model.baseline)}"
    table = next((table for kind, table in RENAMED.items() if isinstance(model, kind)), {})
    return table.get(first, first) + dot + rest
