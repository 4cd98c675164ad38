"""Giving a network the source of boxes that `detector.source` names."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from sgp.data import hub
from sgp.errors import SgpError
from sgp.graph import Vocabulary
from sgp.models.backbones.backbone_settings import resolve
from sgp.models.detectors.closed_set import ClosedSetDetector
from sgp.models.detectors.selection import DetectorSettings, Selection
from sgp.models.detectors.token_detector import TokenDetector
from sgp.models.network import SceneGraphNet, build
from sgp.models.spec import NetworkSpec, StageSpec
from sgp.runs.run import RECORD, Run, RunRecord
from sgp.runs.runtime import Runtime

OWL_VIT = "google/owlvit-base-patch32"  # finds the boxes for a run without a detector
# An untrained detector finds every named thing alike, but annotators prefer some. It gets this much of their log prior.
LABEL_PRIOR_WEIGHT = 0.3


def load_detector(
    settings: DetectorSettings, vocabulary: Vocabulary, label_counts: Sequence[int] = ()
) -> SceneGraphNet | None:
    """A run's detector, or an open-vocabulary one prompted with the labels; None for a closed-set detector."""
    source = str(settings.source)
    if (Path(source) / RECORD).is_file():
        if (found := finder_of(Run.open(Path(source)).load_network())) is None:
            raise SgpError(f"detector.source={source} is a run without a detector: train one with model=detector")
        return found
    if hub.read_json(source, "config.json", settings.revision).get("model_type") not in hub.OWL_TYPES:
        return None
    backbone = resolve(
        {}, name="owlvit", architecture="owlvit", size=None, train=False, source=source, revision=settings.revision
    )
    stage = StageSpec("open vocabulary", f"{TokenDetector.__module__}.TokenDetector", {})
    net = build(NetworkSpec(backbone, detector=stage), vocabulary)
    assert isinstance(net.detector, TokenDetector)
    net.detector.load_pretrained_heads()
    if len(label_counts) == len(vocabulary.labels):
        log_counts = torch.tensor(label_counts).clamp(min=1).log()
        net.detector.class_bias.data = LABEL_PRIOR_WEIGHT * (log_counts - log_counts.mean())
    return net


def finder_of(net: SceneGraphNet) -> SceneGraphNet | None:
    """The part of a network that finds its boxes."""
    if isinstance(net.box_network, SceneGraphNet):
        return net.box_network
    return net.up_to("detector") if net.detector else None


def box_settings(asked: DetectorSettings, record: RunRecord) -> DetectorSettings:
    """What the user asked for, and else what the run was trained with. Another detector takes only its `max_boxes`."""
    if asked.relabel and record.network.backbone is None:
        raise SgpError("detector.relabel=true needs a run that looks at pixels, and this one has backbone=none")
    if asked.source is not None:
        return asked.with_defaults(DetectorSettings(max_boxes=record.detector.max_boxes))
    has_own = record.network.detector or record.network.box_network
    return replace(asked.with_defaults(record.detector), source=None if has_own else OWL_VIT)


def attach_detector(net: SceneGraphNet, asked: DetectorSettings, record: RunRecord, runtime: Runtime) -> None:
    """Make the network ready to find boxes. That may need a download."""
    settings = box_settings(asked, record)
    if settings.source is not None:
        other = load_detector(settings, net.vocabulary, record.label_counts)
        filled = Selection(settings, net.vocabulary, net.vocabulary).settings
        net.box_network = runtime.place(
            other or ClosedSetDetector(filled, net.vocabulary, labels_boxes=not net.backbone)
        )
    finder = net.box_network or net
    net.selection = Selection(settings, net.vocabulary, finder.vocabulary)
    if isinstance(finder, SceneGraphNet) and finder is not net and finder.backbone and net.backbone:
        has_pyramid = finder.pyramid or net.pyramid or net.learns("backbone")
        net.shares_maps = not has_pyramid and finder.backbone.fingerprint() == net.backbone.fingerprint()


def describe_boxes(net: SceneGraphNet) -> str:
    """As tables name the source of an attached network's boxes."""
    shown = {key: value for key, value in asdict(net.selection.settings).items() if value is not None}
    if not isinstance(net.box_network, ClosedSetDetector):
        shown.pop("size", None)
    name = shown.pop("source", "the run's own detector")
    return f"{name} ({', '.join(f'{key}={value}' for key, value in shown.items())})"


def pretrained_source(net: SceneGraphNet) -> str | None:
    """Of the network that finds an attached network's boxes."""
    finder = net.box_network or net
    if isinstance(finder, ClosedSetDetector):
        return finder.settings.source
    return finder.spec.backbone.source if finder.spec.backbone else None
