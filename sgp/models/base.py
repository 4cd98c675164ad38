"""What the stages of a network share, and what every relation model is: a module from a `Batch` to `Scores`."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from sgp.batch import Batch, Scores, Targets
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import UNKNOWN, Graphs, Vocabulary
from sgp.models.backbones.backbone import Backbone
from sgp.models.layers.prepared import Prepared
from sgp.models.losses import Loss


@dataclass(frozen=True)
class Parts:
    """What a stage may know of the stages before it."""

    vocabulary: Vocabulary
    backbone: Backbone | None = None
    map_widths: tuple[int, ...] = ()  # of the feature maps, the finest first
    feature_dim: int = 0  # the width of `batch.features`; 0 with backbone=none
    baseline: "Model | None" = None  # for a refiner
    word_width: int = 0  # of the word vectors that `prepare` will get


class Stage(nn.Module):
    """A pyramid, a detector, a pooler or a relation model. Subclasses take `(parts, *, settings...)`.

    On a parameter's axis that has one entry for each label or predicate, put those entries first: `init_from` then
    matches them by name.
    """

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.vocabulary = parts.vocabulary
        self.num_labels, self.num_predicates = len(parts.vocabulary.labels), len(parts.vocabulary.predicates)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        """Fill the buffers that are counted or fitted, not learned by gradient. Called once, before training."""
        for layer in self.modules():
            if isinstance(layer, Prepared):
                layer.prepare(train, words)

    def learning_rate_factors(self) -> dict[str, float]:
        """Multiples of `trainer.learning_rate`, for the parameters whose names begin with each key."""
        return {}


class Model(Stage):
    """A relation model, or a refiner of one. Subclasses define `forward`."""

    # What the model is built on: a backbone's features, a baseline's scores, or a baseline if the user names one.
    builds_on: ClassVar[Literal["backbone", "baseline", "optional baseline"]] = "baseline"
    permutation_invariant: ClassVar[bool] = True  # renumbering the boxes only renumbers the output
    reads_features = False  # whether a refiner needs `batch.features` too
    reads_maps = False  # whether it needs `batch.maps`
    strengths: tuple[float, ...] = ()  # validation tries each as `self.strength`, and keeps the best

    criterion: Loss  # the configured loss, set when training begins
    strength: Tensor

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self._parts = parts  # not a module, so the earlier stages' weights stay out of this one's
        self.register_buffer("strength", torch.zeros(()))

    def forward(self, batch: Batch) -> Scores:
        """Never sees the truth."""
        raise NotImplementedError

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """Named terms, each summed over the batch and logged. Override it for teacher forcing or auxiliary terms."""
        return self.criterion(self(batch), targets)

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        """[P, R] predicate log-probabilities if the entities had these [N] labels; from the baseline, if it has one."""
        if self._parts.baseline is not None:
            return self._parts.baseline.predicates_given(batch, labels)
        return self(replace(batch, labels=labels)).predicates

    def with_and_without_labels(self, batch: Batch) -> tuple[Scores, Scores]:
        """PredCls and SGCls, for a cache. A model may share work between the two."""
        return self(batch), self(replace(batch, labels=torch.full_like(batch.labels, UNKNOWN)))

    def diagnostics(self) -> dict[str, Tensor]:
        """Matrices for the report to show: "context" [C, C], or "topics" [K, C] with a method `topics(batch)`."""
        return {}
