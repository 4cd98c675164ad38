"""What every model is: a module from a `Batch` to `Scores`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from sgp.batch import Batch, Scores, Targets
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs, Task, Vocabulary
from sgp.models.backbones.backbone import Backbone
from sgp.models.layers.prepared import Prepared
from sgp.models.losses import Loss

if TYPE_CHECKING:
    from sgp.models.detectors.token_detector import Detector
    from sgp.models.spec import ModelSpec


@dataclass(frozen=True)
class Parts:
    """What a model is built from, beside its own settings."""

    vocabulary: Vocabulary
    backbone: Backbone | None = None  # for a model on features
    baseline: "Model | None" = None  # trained already
    word_width: int = 0  # of the word vectors that `prepare` will get
    detector: "Detector | None" = None  # trained already

    @property
    def feature_dim(self) -> int:
        """The width of `batch.features`; 0 with backbone=none."""
        backbone = self.backbone if self.baseline is None else self.baseline.backbone
        return 0 if backbone is None else backbone.settings.width


class Model(nn.Module):
    """Subclasses take `(parts, *, settings...)` and define `forward`.

    On a parameter's axis that has one entry for each label or predicate, put those entries first: `init_from` then
    matches them by name.
    """

    # What the model is built on: a backbone's features, a baseline's scores, or a baseline if the user names one.
    builds_on: ClassVar[Literal["backbone", "baseline", "optional baseline"]] = "baseline"
    permutation_invariant: ClassVar[bool] = True  # renumbering the boxes only renumbers the output
    reads_features = False  # whether a model on a baseline needs `batch.features` too
    strengths: tuple[float, ...] = ()  # validation tries each as `self.strength`, and keeps the best

    spec: "ModelSpec"  # set when the model is built
    criterion: Loss  # the configured loss, set when training begins
    strength: Tensor
    predicate_log_frequency: Tensor  # [R] in the training split, for `debias`

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.vocabulary = parts.vocabulary
        self.num_labels, self.num_predicates = len(parts.vocabulary.labels), len(parts.vocabulary.predicates)
        self.shares_backbone = parts.detector is not None and parts.detector.backbone is parts.backbone
        self.own_backbone = None if self.shares_backbone else parts.backbone
        self.baseline = None if parts.baseline is None else parts.baseline.requires_grad_(False).eval()
        self.own_detector = None if parts.detector is None else parts.detector.requires_grad_(False).eval()
        self.register_buffer("strength", torch.zeros(()))
        self.register_buffer("predicate_log_frequency", torch.zeros(self.num_predicates))

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """`insights` is the released name of `diagnostics`: defining either defines both."""
        super().__init_subclass__(**kwargs)
        for name, other in ("diagnostics", "insights"), ("insights", "diagnostics"):
            if name in vars(cls) and other not in vars(cls):
                setattr(cls, other, vars(cls)[name])

    def forward(self, batch: Batch) -> Scores:
        """Never sees the truth."""
        raise NotImplementedError

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """Named terms, each summed over the batch and logged. Override it for teacher forcing or auxiliary terms."""
        return self.criterion(self(batch), targets)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        """Fill the buffers that are counted or fitted, not learned by gradient. Called once, before training."""
        rows = np.bincount(train.relations[:, 2], minlength=self.num_predicates).clip(min=1)
        self.predicate_log_frequency.copy_(torch.from_numpy(np.log(rows / rows[1:].sum())))
        for layer in _own_layers(self):
            if isinstance(layer, Prepared):
                layer.prepare(train, words)

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        """[P, R] predicate log-probabilities if the entities had these [N] labels; from the baseline, if it has one."""
        if self.baseline is not None:
            return self.baseline.predicates_given(batch, labels)
        return self(replace(batch, labels=labels)).predicates

    def learning_rate_factors(self) -> dict[str, float]:
        """Multiples of `trainer.learning_rate`, for the parameters whose names begin with each key."""
        return {}

    def diagnostics(self) -> dict[str, Tensor]:
        """Matrices for the report to show: "context" [C, C], or "topics" [K, C] with a method `topics(batch)`."""
        return {}

    insights = diagnostics

    @property
    def backbone(self) -> Backbone | None:
        """The one behind `batch.features`: its own, its detector's or its baseline's."""
        if self.baseline is not None:
            return self.baseline.backbone
        return self.own_detector.backbone if self.own_detector and self.shares_backbone else self.own_backbone

    @property
    def detector(self) -> "Detector | None":
        """The one that travels with the run, if any."""
        return self.baseline.detector if self.baseline and self.own_detector is None else self.own_detector

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Those that it serves by itself. SGCls needs pixels, and SGDet a detector."""
        return self.spec.tasks

    @property
    def trainable(self) -> bool:
        return any(weight.requires_grad for weight in self.parameters())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for frozen in filter(None, (self.baseline, self.own_detector)):
            frozen.eval()
        return self


def _own_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Every submodule outside the baseline and the detector, which are prepared already."""
    for child in module.children():
        if not isinstance(child, Model):
            yield child
            yield from _own_layers(child)
