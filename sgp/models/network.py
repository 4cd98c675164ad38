"""The one network, from pixels to scores. Training, evaluation, prediction and export all call it.

Each `with_` step adds one thing to the batch, unless the batch has it already: given boxes, or the rows of a cache.
A stage that is not being trained rounds its output to the caches' half precision, so a cache changes no result.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sgp.batch import LOG_ZERO, Batch, Features, Images, Scores, Targets, as_cached, map_tensors, to_device
from sgp.data.boxes import Boxes
from sgp.data.examples import ImageFormat
from sgp.data.packer import pack
from sgp.errors import SgpError
from sgp.evaluation import ranking
from sgp.graph import Graphs, Vocabulary
from sgp.identity import identity
from sgp.models.backbones.backbone import Backbone
from sgp.models.base import Model, Parts, Stage
from sgp.models.detectors.base import Detector
from sgp.models.detectors.closed_set import ClosedSetDetector
from sgp.models.detectors.selection import DetectorSettings, Selection
from sgp.models.losses import with_predicate_logits
from sgp.models.poolers import Pooler
from sgp.models.pyramids import Pyramid
from sgp.models.spec import STAGES, NetworkSpec, StageName
from sgp.settings import call, find_class

MAX_LABELS = 10_000  # counts of label pairs are a dense [C, C] table
KINDS: dict[StageName, type[Stage]] = {
    "pyramid": Pyramid,
    "detector": Detector,
    "pooler": Pooler,
    "relation_model": Model,
    "refiner": Model,
}

T = TypeVar("T")


class SceneGraphNet(nn.Module):
    backbone: Backbone | None
    pyramid: Pyramid | None
    detector: Detector | None
    pooler: Pooler | None
    relation_model: Model | None
    refiner: Model | None
    box_network: "SceneGraphNet | ClosedSetDetector | None"  # finds the boxes in place of `detector`
    detector_share: Tensor  # of a given box's label logits; validation chooses it
    predicate_log_frequency: Tensor  # [R] in the training split

    def __init__(self, spec: NetworkSpec, vocabulary: Vocabulary, modules: Mapping[str, nn.Module | None]) -> None:
        super().__init__()
        self.spec, self.vocabulary = spec, vocabulary
        for name in (*STAGES, "box_network"):
            self.register_module(name, modules[name] if getattr(spec, name) else None)
        self.register_buffer("detector_share", torch.zeros(()))
        self.register_buffer("predicate_log_frequency", torch.zeros(len(vocabulary.predicates)))
        self.trained: frozenset[StageName] = frozenset()
        self.selection = Selection(DetectorSettings(), vocabulary, vocabulary)
        self.baseline_dropout, self.baseline_noise = False, 0.0  # while a refiner trains
        self.shares_maps = False  # whether `box_network` has this backbone, so that one pass serves both

    def forward(self, batch: Batch, *, debias: float = 0, tde: bool = False) -> tuple[Batch, Scores]:
        """The scores, and the batch with the boxes that they are of."""
        batch = self.with_maps(batch)  # backbone and pyramid
        batch = self.with_boxes(batch)  # detector, unless the boxes are given
        batch = self.with_features(batch)  # pooler
        batch = self.with_baseline(batch)  # relation model, if a refiner follows
        scores = self.last_scores(batch)  # refiner, or else relation model
        if tde:
            scores = self.total_direct_effect(batch, scores)
        return batch, self.for_ranking(batch, scores, debias)

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """The terms of every stage that is trained, or that reads one that is."""
        batch = self.with_maps(batch)
        terms: dict[str, Tensor] = {}
        if self.detector and self.learns("detector"):
            assert targets.boxes is not None
            terms |= self.detector.loss(batch.maps, targets.boxes)
        if self.relation_model is None:
            return terms
        batch = self.with_features(batch)
        if self.pooler and batch.features and "pooler" in self.trained:
            terms |= self.pooler.loss(batch.features, targets)
        if self.learns("relation_model"):
            prefix = "baseline_" if self.refiner else ""
            terms |= {prefix + name: term for name, term in self.relation_model.loss(batch, targets).items()}
        if self.refiner and "refiner" in self.trained:
            batch = self.with_baseline(batch)
            if self.baseline_noise and batch.baseline:
                batch = replace(batch, baseline=with_noise(batch.baseline, batch, self.baseline_noise))
            terms |= self.refiner.loss(batch, targets)
        return terms

    def with_maps(self, batch: Batch) -> Batch:
        images = batch.images
        if self.backbone is None or images is None or images.maps or images.pixels is None:
            return batch
        with self._running("pyramid"):
            maps = self.backbone(images.pixels)
            maps = self.pyramid(maps) if self.pyramid else maps
        return replace(batch, images=replace(images, maps=self._output("pyramid", maps)))

    def with_candidates(self, batch: Batch) -> Batch:
        if self.detector is None or batch.images is None or batch.images.candidates:
            return batch
        with self._running("detector"):
            return replace(batch, images=replace(batch.images, candidates=self.detector(batch.maps)))

    def with_boxes(self, batch: Batch) -> Batch:
        if not batch.needs_boxes:
            return batch
        batch = batch if self.box_network else self.with_candidates(batch)
        return replace(to_device(pack(self.find_boxes(batch)), batch.boxes.device), images=batch.images)

    def with_features(self, batch: Batch) -> Batch:
        batch = replace(batch, detector_share=self.detector_share)
        if not batch.maps or batch.features is not None:
            return batch
        with self._running("pooler"):
            features, label_logits = self.pooler(batch) if self.pooler else None, None
        if self.detector and self._reads_detector:
            batch = self.with_candidates(batch)
            assert batch.images and batch.images.candidates
            with self._running("detector"):
                label_logits, tokens = self.detector.read_boxes(batch.images.candidates, batch)
            if features and tokens is not None and self.spec.detector_tokens:
                features = replace(features, boxes=tokens)
        features, label_logits = self._output("pooler", (features, label_logits))
        return replace(batch, features=features, label_logits=label_logits)

    def with_baseline(self, batch: Batch) -> Batch:
        """A refiner reads the scores that its baseline gives outside training, and sends no gradient into them.

        A baseline makes few mistakes on its own training images. With its dropout on, it makes about as many as on new
        ones, and a refiner can learn to mend them.
        """
        if self.refiner is None or self.relation_model is None or batch.baseline is not None:
            return batch
        was_training = self.relation_model.training
        for layer in self.relation_model.eval().modules():
            if isinstance(layer, nn.Dropout):
                layer.train(self.training and self.baseline_dropout)
        with _frozen(batch.boxes.device):
            scores = self.relation_model(map_tensors(_without_bf16, batch))
        self.relation_model.train(was_training)
        return replace(batch, baseline=as_baseline(scores))

    def last_scores(self, batch: Batch) -> Scores:
        """A detector alone labels the boxes, and gives every pair the predicates' frequencies."""
        if self.last_model:
            return self.last_model(batch)
        assert batch.label_logits is not None
        predicates = self.predicate_log_frequency.log_softmax(0).expand(len(batch.packing.subject), -1)
        return Scores(batch.entity_scores(batch.label_logits), predicates)

    def for_ranking(self, batch: Batch, scores: Scores, debias: float) -> Scores:
        """With a detector's confidence in each box multiplied into its label's probability, and then debiased."""
        if batch.box_scores is not None:
            confidence = batch.box_scores.log().clamp(min=3 * LOG_ZERO)
            scores = replace(scores, entities=scores.entities + confidence[:, None])
            if self.selection.settings.relabel:
                scores = replace(scores, entities=self.selection.without_duplicates(batch, scores.entities))
        return ranking.debias(scores, self.predicate_log_frequency, debias)

    def total_direct_effect(self, batch: Batch, scores: Scores) -> Scores:
        """Tang et al. (2020): the real predicates' logits become TDE = Y(x, z) - Y(blank x, z).

        x is all that the box and pair encoders give, label embeddings included. The labels z still reach the frequency
        bias, which therefore cancels. Labels and "no relation" keep their probabilities.
        """
        rows = batch.boxes, batch.packing.subject
        features = (
            Features(*(batch.boxes.new_zeros(len(each), self.pooler.width) for each in rows)) if self.pooler else None
        )
        images = batch.images and replace(batch.images, maps=map_tensors(torch.zeros_like, batch.maps))
        blank = replace(batch, labels=scores.entities.argmax(1), images=images, features=features, blank=True)
        counterfactual = self.last_scores(self.with_baseline(replace(blank, baseline=None)))
        effect = scores.predicates[:, 1:] - counterfactual.predicates[:, 1:]
        return replace(scores, predicates=with_predicate_logits(scores.predicates, effect))

    def find_boxes(self, batch: Batch) -> Boxes:
        """On the host, in this network's labels."""
        assert batch.images is not None
        if isinstance(self.box_network, ClosedSetDetector):
            return self.box_network(batch.images.whole, batch.images.sizes)
        return self.selection.boxes(self.box_candidates(batch))

    def box_candidates(self, batch: Batch) -> Images:
        """The batch's images with the candidates that its boxes are chosen from."""
        finder, images = self.box_network or self, batch.images
        assert isinstance(finder, SceneGraphNet) and images is not None
        batch = replace(batch, images=images.for_boxes) if images.for_boxes else self.with_maps(batch)
        found = finder.with_candidates(finder.with_maps(batch)).images
        assert found is not None
        return found

    def image_format(self, *, for_boxes: bool) -> ImageFormat:
        """`for_boxes`: whether the network is to find the boxes."""
        canvas = self.backbone.settings.canvas if self.backbone else None
        other = self.box_network if for_boxes else None
        if isinstance(other, SceneGraphNet) and other.backbone and not self.shares_maps:
            return ImageFormat(canvas, box_canvas=other.backbone.settings.canvas)
        return ImageFormat(canvas, whole=isinstance(other, ClosedSetDetector))

    @property
    def last_model(self) -> Model | None:
        return self.refiner or self.relation_model

    def stages(self) -> dict[StageName, Any]:
        """Those that it has, in order."""
        return {name: stage for name in STAGES if (stage := getattr(self, name)) is not None}

    def identity(self, last: StageName) -> str:
        """Of all that decides the output of the stages up to `last`."""
        spec = self.spec.up_to(last)
        parts: list[object] = [spec.pooler and spec.detector_tokens, spec.relation_model and self.detector_share]
        for name, stage in self.stages().items():
            if described := getattr(spec, name):
                parts += [stage.fingerprint()] if name == "backbone" else [type(stage), described, stage.state_dict()]
        return identity(parts)

    def up_to(self, last: StageName) -> "SceneGraphNet":
        """The network without its stages after `last`. The two share their weights."""
        part = SceneGraphNet(self.spec.up_to(last), self.vocabulary, self._modules)
        part.detector_share, part.predicate_log_frequency = self.detector_share, self.predicate_log_frequency
        part.selection, part.shares_maps, part.training = self.selection, self.shares_maps, False
        part.box_network = None if last == "detector" else self.box_network
        return part

    def train_only(self, names: Collection[StageName]) -> Self:
        """Freeze every other stage."""
        stages = self.requires_grad_(False).stages()
        self.trained = frozenset(name for name in names if name in stages and [*stages[name].parameters()])
        for name in self.trained:
            stages[name].requires_grad_(True)
        return self.eval()

    def train(self, mode: bool = True) -> Self:
        """A frozen stage stays as it is in evaluation."""
        super().train(False)
        for name in self.trained:
            getattr(self, name).train(mode)
        self.training = mode
        return self

    def learns(self, name: StageName) -> bool:
        """Whether training changes this stage's output, through its own weights or an earlier stage's."""
        before = set(STAGES[: STAGES.index(name) + 1])
        if name != "detector" and not self.spec.detector_tokens:
            before.discard("detector")
        return bool(before & self.trained)

    def learns_now(self, name: StageName) -> bool:
        return self.training and self.learns(name)

    def count_predicates(self, train: Graphs) -> None:
        rows = np.bincount(train.relations[:, 2], minlength=len(self.vocabulary.predicates)).clip(min=1)
        self.predicate_log_frequency.copy_(torch.from_numpy(np.log(rows / max(rows[1:].sum(), 1))))

    @property
    def _reads_detector(self) -> bool:
        """A relation model learns without the detector's labels, which are nearly always right on training images."""
        return self.spec.detector_tokens or self.refiner is not None or not self.training

    @contextmanager
    def _running(self, name: StageName) -> Iterator[None]:
        if self.learns_now(name):
            yield
        else:
            with _frozen(self.detector_share.device):
                yield

    def _output(self, name: StageName, tensors: T) -> T:
        return tensors if self.learns_now(name) else map_tensors(as_cached, tensors)


def as_baseline(scores: Scores) -> Scores:
    """As a cache holds them."""
    return Scores(as_cached(scores.entities.clamp(min=LOG_ZERO)), as_cached(scores.predicates.clamp(min=LOG_ZERO)))


def with_noise(scores: Scores, batch: Batch, spread: float) -> Scores:
    """On the logits. The labels get half as much, since a wrong one spoils all relations of its box."""
    entities = scores.entities + spread / 2 * torch.randn_like(scores.entities)
    predicates = scores.predicates + spread * torch.randn_like(scores.predicates)
    return Scores(batch.entity_scores(entities), predicates.log_softmax(1))


def _without_bf16(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


@contextmanager
def _frozen(device: torch.device) -> Iterator[None]:
    """As in evaluation, even within a training step in bf16."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def build(spec: NetworkSpec, vocabulary: Vocabulary, seeds: Mapping[StageName, int] | None = None) -> SceneGraphNet:
    """Untrained and frozen. A stage's random weights follow from its own seed alone, by default 0."""
    if len(vocabulary.labels) > MAX_LABELS:
        raise SgpError(f"{len(vocabulary.labels):,} labels are past the limit of {MAX_LABELS:,}")
    modules: dict[str, Any] = {"box_network": spec.box_network and build(spec.box_network, vocabulary)}
    parts = Parts(vocabulary)
    for number, name in enumerate(STAGES):
        if (described := getattr(spec, name)) is None:
            continue
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed((seeds or {}).get(name, 0) * len(STAGES) + number)
            if name == "backbone":
                modules[name] = Backbone(described)
            else:
                key = "model" if KINDS[name] is Model else name
                kind = find_class(described.target, KINDS[name], key)
                parts = replace(parts, word_width=described.word_width)
                modules[name] = call(kind, parts, settings=described.settings, key=key)
        if isinstance(stage := modules[name], Backbone):
            parts = replace(parts, backbone=stage, map_widths=stage.settings.widths)
        elif isinstance(stage, Pyramid):
            parts = replace(parts, map_widths=stage.widths)
        elif isinstance(stage, Pooler):
            parts = replace(parts, feature_dim=stage.width)
        elif isinstance(stage, Model):
            parts = replace(parts, baseline=stage)
    return SceneGraphNet(spec, vocabulary, modules).train_only(())
