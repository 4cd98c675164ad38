"""What every model is: a module from a `Batch` to `Scores`."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from sgp.batch import Batch, Scores
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs, Task, Vocabulary
from sgp.models.backbones.backbone import Backbone


@dataclass(frozen=True)
class Parts:
    """What a model is built from, beside its own settings."""

    vocabulary: Vocabulary
    backbone: Backbone | None = None  # for a model that looks at pixels itself
    baseline: "Model | None" = None  # trained already
    word_width: int = 0  # of the word vectors that `prepare` will get


class Model(nn.Module):
    """Subclasses take `(parts, *, settings...)` and define `forward`.

    On a parameter's axis that has one entry for each label or predicate, put those entries first: `init_from` then
    matches them by name.
    """

    # What the model is built on: pixels, a baseline, or a baseline if the user names one.
    builds_on: ClassVar[Literal["backbone", "baseline", "optional baseline"]] = "baseline"
    reads_features = False  # whether `forward` needs `batch.features`, where there is a backbone
    strengths: tuple[float, ...] = ()  # validation tries each as `self.strength`, and keeps the best
    identity = ""  # a digest of the class and its settings, set when the model is built

    strength: Tensor
    predicate_log_frequency: Tensor  # [R] in the training split, for `debias`

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.vocabulary = parts.vocabulary
        self.num_labels, self.num_predicates = len(parts.vocabulary.labels), len(parts.vocabulary.predicates)
        self.own_backbone = parts.backbone
        self.baseline = None if parts.baseline is None else parts.baseline.requires_grad_(False).eval()
        self.register_buffer("strength", torch.zeros(()))
        self.register_buffer("predicate_log_frequency", torch.zeros(self.num_predicates))

    @property
    def backbone(self) -> Backbone | None:
        return self.own_backbone if self.baseline is None else self.baseline.backbone

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Without pixels, nothing can name a box."""
        return (Task.PREDCLS,) if self.backbone is None else (Task.PREDCLS, Task.SGCLS)

    @property
    def trainable(self) -> bool:
        return any(weight.requires_grad for weight in self.parameters())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.baseline is not None:
            self.baseline.eval()
        return self

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        """Fill the buffers that are counted or fitted, not learned by gradient. Called once, before training."""
        rows = np.bincount(train.relations[:, 2], minlength=self.num_predicates).clip(min=1)
        self.predicate_log_frequency.copy_(torch.from_numpy(np.log(rows / rows[1:].sum())))

    def forward(self, batch: Batch) -> Scores:
        raise NotImplementedError

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        """[P, R] predicate log-probabilities if the entities had these [N] labels, from the baseline's head."""
        assert self.baseline is not None
        return self.baseline.predicates_given(batch, labels)

    def insights(self) -> dict[str, Tensor]:
        """Matrices for the report to show: "context" [C, C], or "topics" [K, C] with a method `topics(batch)`."""
        return {}
