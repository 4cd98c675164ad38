"""Losses on a model's scores. Each is a choice of the config group `loss`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from sgp.batch import Scores, Targets
from sgp.graph import UNKNOWN, Graphs


@dataclass(frozen=True)
class ClassCounts:
    """Of the training split, on the training device."""

    labels: Tensor  # [C] boxes
    predicates: Tensor  # [R] relations; for "no relation", the ordered pairs without any

    @classmethod
    def of(cls, train: Graphs, device: torch.device) -> Self:
        labels = np.bincount(train.labels, minlength=len(train.vocabulary.labels))
        predicates = np.bincount(train.relations[:, 2], minlength=len(train.vocabulary.predicates))
        subject, object_ = train.relation_ends.T
        related = np.unique((subject * len(train.boxes) + object_)[subject != object_])
        predicates[0] = train.box_counts @ (train.box_counts - 1) - len(related)
        return cls(*(torch.from_numpy(counts).float().to(device) for counts in (labels, predicates)))


class Loss:
    """Subclasses take `(counts, *, settings...)` and define `__call__`."""

    def __init__(self, counts: ClassCounts) -> None:
        self.counts = counts

    def __call__(self, scores: Scores, targets: Targets) -> dict[str, Tensor]:
        """Named scalar terms, each summed over the batch. Training minimises their sum, divided by the batch size."""
        raise NotImplementedError


class CrossEntropy(Loss):
    """Summed over entities, pairs and a recurrent model's steps. A variant overrides `predicate_losses`."""

    def __init__(
        self, counts: ClassCounts, *, entity_weight: NonNegativeFloat, no_relation_weight: NonNegativeFloat
    ) -> None:
        super().__init__(counts)
        self.entity_weight = entity_weight
        self.predicate_weights = torch.ones_like(counts.predicates)  # [R]
        self.predicate_weights[0] = no_relation_weight

    def __call__(self, scores: Scores, targets: Targets) -> dict[str, Tensor]:
        steps = (*scores.earlier, scores)
        entities = torch.stack([self.entity_loss(step.entities, targets.labels) for step in steps])
        predicates = torch.stack([self.predicate_loss(step.predicates, targets.predicates) for step in steps])
        return {"entities": entities.sum(), "predicates": predicates.sum()}

    def entity_loss(self, log_probabilities: Tensor, labels: Tensor) -> Tensor:
        """The weighted sum over entities, from [N, C] and the true labels [N]."""
        of_true_label = log_probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        return -self.entity_weight * (of_true_label * (labels != UNKNOWN)).sum()

    def predicate_loss(self, log_probabilities: Tensor, soft_targets: Tensor) -> Tensor:
        """The weighted sum over pairs, from [P, R] each."""
        return ((self.predicate_losses(log_probabilities) * soft_targets).sum(0) * self.predicate_weights).sum()

    def predicate_losses(self, log_probabilities: Tensor) -> Tensor:
        """[P, R] what each pair would lose if each predicate were the true one."""
        return -log_probabilities
