"""Runs of formats 1 and 2, as this release reads them. Every old name is mapped here, and nowhere else.

Those formats nested their stages: a model held its baseline, its detector and its backbone. Format 3 lists them.
"""

import re
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.network import SceneGraphNet

Json = dict[str, Any]

DETECTOR = "sgp.models.detector.Detector"
DETECTOR_SHARE = 0.85  # it was a constant
MEAN_POOLER = {"name": "mean", "target": "sgp.models.poolers.MeanPooler", "settings": {}}
LOSS_KEYS = ("entity_weight", "no_relation_weight")

# By a model's class: the first part of a weight's name in format 1, and what stands for it now.
_HEADS = {
    "entity_features": "entity_head.normalise",
    "label_embedding": "relation_head.box_encoder.label_embedding",
    "box_look": "relation_head.box_encoder.box_projection",
    "union_look": "relation_head.pair_encoder.union_projection",
    "prior": "relation_head.classifier.prior",
}
RENAMED = {
    "sgp.models.relations.baseline.Baseline": _HEADS
    | {
        "entity_head": "entity_head.classifier",
        "pair": "relation_head.classifier.pair",
        "predicate_head": "relation_head.classifier.layers",
    },
    "sgp.models.relations.gpi_plus.GPIPlus": _HEADS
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


def record(content: Json, version: int) -> Json:
    """The content of run.json."""
    content = dict(content)
    model = content.pop("blueprint" if version == 1 else "model")
    network = _network(model, version)
    last = next(stage for stage in ("refiner", "relation_model", "detector") if network.get(stage))
    has_own_backbone = model.get("backbone") and not (network.get("detector") and last == "relation_model")
    trains = ["backbone", last] if has_own_backbone and model["backbone"]["train"] else [last]
    boxes = content.get("detector", {}) | {"source": None}
    return content | {"network": network, "phases": [{"last": last, "trains": trains}], "detector": boxes}


def _network(model: Json, version: int) -> Json:
    base = model.get("baseline") or model
    network: Json = {"backbone": _backbone(base.get("backbone"), version)}
    if model["target"] == DETECTOR:
        return network | {"detector": _stage(model)}
    network |= {"pooler": network["backbone"] and MEAN_POOLER, "relation_model": _stage(base)}
    if detector := base.get("detector"):
        own = _network(detector, version)
        is_shared = own["backbone"] == network["backbone"]
        network |= {"detector": own["detector"], "detector_tokens": True} if is_shared else {"box_network": own}
    if base is not model:
        network["refiner"] = _stage(model)
        if model.get("detector"):
            network["box_network"] = _network(model["detector"], version)
    return network


def _stage(model: Json) -> Json:
    described = {"name": model["name"], "target": _target(model["target"]), "word_width": model.get("word_width", 0)}
    return described | {"settings": _model_settings(model["settings"])}


def _target(target: str) -> str:
    if target == DETECTOR:
        return "sgp.models.detectors.token_detector.TokenDetector"
    return re.sub(r"^sgp\.models\.(\w+\.\w+)$", r"sgp.models.relations.\1", target)


def _model_settings(settings: Json) -> Json:
    """The word vectors are in the checkpoint, whether or not they were centred."""
    return {key: value for key, value in settings.items() if key != "centre_words"}


def _backbone(old: Json | None, version: int) -> Json | None:
    """Format 1 did not record a backbone's precision. It predicted in fp32, so that is kept."""
    if not old:
        return None
    fine_tuned = old["train"] or old.get("fine_tuned", False)
    settings = {key: value for key, value in _architecture(old).items() if key != "train"}
    return settings | {"fine_tuned": fine_tuned} | ({"fp32": True} if version == 1 else {})


def _architecture(backbone: Json) -> Json:
    return backbone | ({"architecture": "transformers"} if backbone.get("architecture") in ("dinov2", "resnet") else {})


def config(content: Json) -> Json:
    """The content of config.yaml. Format 1 had one loss and one optimiser, and ignored other keys of `loss`."""
    if "pooler" in content:
        return content
    if "optimizer" not in content:
        weights = {key: value for key, value in content["loss"].items() if key in LOSS_KEYS}
        loss = {"_target_": "sgp.models.losses.CrossEntropy", **weights}
        content = content | {"loss": loss, "optimizer": {"_target_": "torch.optim.AdamW", "fused": True}}
    return content | {
        "model": _model_settings(content["model"]) | {"_target_": _target(content["model"]["_target_"])},
        "backbone": _architecture(content["backbone"]),
        "pooler": {"name": "mean", "_target_": MEAN_POOLER["target"]},
        "pyramid": {"name": "none"},
        "augment": {"name": "none"},
        "trainer": {"detected_boxes": 16} | content["trainer"] | {"baseline_dropout": False},
    }


def checkpoint(state: Json, net: SceneGraphNet) -> Json:
    """A checkpoint for `net`, with its weights and the optimiser's state under their present names."""
    version, modules, old = state.get("version", 1), dict(net.named_modules()), state["model"]
    has_own_boxes = net.refiner is not None and any(name.startswith("own_detector.") for name in old)
    names = {name: new for name in old if (new := _name(name, net, version, has_own_boxes))}
    weights: dict[str, Tensor] = {"detector_share": torch.tensor(DETECTOR_SHARE * net.spec.detector_tokens)}
    if net.box_network:
        weights["box_network.detector_share"] = torch.tensor(0.0)
    for old_name, name in names.items():
        if isinstance(modules.get(name), FrequencyBias):  # format 1's were dense
            weights |= {f"{name}.{key}": part for key, part in FrequencyBias.state_of_table(old[old_name]).items()}
        else:
            weights[name] = old[old_name]
    if version == 1 and net.spec.relation_model and net.spec.relation_model.target.endswith("baseline.Baseline"):
        no_words = torch.zeros(len(net.vocabulary.labels), 0)
        weights["relation_model.relation_head.box_encoder.label_words"] = no_words
    if not (step := state.get("step")):
        return state | {"model": weights}
    if version == 2:
        step = {part: {names[name]: value for name, value in step[part].items()} for part in ("moments", "averages")}
        return state | {"model": weights, "step": step}

    # Format 1 numbered the trainable weights in the checkpoint's order, with those of a pretrained backbone last.
    trainable = [name for name, weight in net.named_parameters() if weight.requires_grad]
    ordered = [name for name in weights if name in trainable]
    pretrained = bool(net.spec.backbone and net.spec.backbone.source)
    numbered = sorted(ordered, key=lambda name: pretrained and name.startswith("backbone."))
    moments = {numbered[number]: moment for number, moment in step["moments"].items() if trainable}
    step = {"moments": moments, "averages": dict(zip(ordered, step["averages"], strict=False))}
    return state | {"model": weights, "step": step}


def _name(old: str, net: SceneGraphNet, version: int, has_own_boxes: bool) -> str | None:
    """A weight's present name; None for one that no longer exists. `has_own_boxes`: the refiner has a detector."""
    if net.relation_model is None:
        return _in_detector(old)
    stage, name = "refiner" if net.refiner else "relation_model", old
    if old.startswith("baseline."):
        stage, name = "relation_model", old.removeprefix("baseline.")
    first, dot, rest = name.partition(".")
    if first == "own_backbone":
        return f"backbone.{rest}"
    if first == "predicate_log_frequency":
        return name if name == old else None
    if first == "own_detector":
        if stage == "relation_model" and net.detector:
            return None if rest == "predicate_log_frequency" else _in_detector(rest)
        is_replaced = stage == "relation_model" and has_own_boxes
        return None if is_replaced or not (inner := _in_detector(rest)) else f"box_network.{inner}"
    renamed = RENAMED.get(asdict(net.spec)[stage]["target"], {}) if version == 1 else {}
    return f"{stage}.{renamed.get(first, first)}{dot}{rest}"


def _in_detector(old: str) -> str | None:
    if old in ("strength", "predicate_log_frequency"):
        return None if old == "strength" else old
    return old.removeprefix("own_") if old.startswith("own_backbone.") else f"detector.{old}"
