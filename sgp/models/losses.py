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
        labels = np.array(train.label_counts)
        predicates = np.bincount(train.relations[:, 2], minlength=len(train.vocabulary.predicates))
        subject, object_ = train.relation_ends.T
        related = np.unique((subject * len(train.boxes) + object_)[subject != object_])
        counts = train.box_counts[train.relation_counts > 0]
        predicates[0] = counts @ (counts - 1) - len(related)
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


class Reweighted(CrossEntropy):
    """Weights each predicate by its count to the power `-power`. The relations' total weight stays as it was."""

    def __init__(
        self,
        counts: ClassCounts,
        *,
        entity_weight: NonNegativeFloat,
        no_relation_weight: NonNegativeFloat,
        power: NonNegativeFloat,
    ) -> None:
        super().__init__(counts, entity_weight=entity_weight, no_relation_weight=no_relation_weight)
        relations = counts.predicates[1:].clamp(min=1)
        weights = (relations / relations.min()) ** -power
        self.predicate_weights[1:] = weights * relations.sum() / (weights * relations).sum()


class Focal(CrossEntropy):
    """Lin et al. (2017): a pair's loss is multiplied by (1 - p)^gamma, so that easy pairs count less."""

    def __init__(
        self,
        counts: ClassCounts,
        *,
        entity_weight: NonNegativeFloat,
        no_relation_weight: NonNegativeFloat,
        gamma: NonNegativeFloat,
    ) -> None:
        super().__init__(counts, entity_weight=entity_weight, no_relation_weight=no_relation_weight)
        self.gamma = gamma

    def predicate_losses(self, log_probabilities: Tensor) -> Tensor:
        miss = (1 - log_probabilities.exp()).clamp(min=1e-6)  # at 0, the gradient is infinite for gamma < 1
        return -(miss**self.gamma) * log_probabilities


class LogitAdjusted(CrossEntropy):
    """Menon et al. (2021): the loss adds tau times each predicate's log frequency, so the model need not learn it.

    The adjustment is among the real predicates. The probability of "no relation" stays as it is.
    """

    def __init__(
        self,
        counts: ClassCounts,
        *,
        entity_weight: NonNegativeFloat,
        no_relation_weight: NonNegativeFloat,
        tau: NonNegativeFloat,
    ) -> None:
        super().__init__(counts, entity_weight=entity_weight, no_relation_weight=no_relation_weight)
        self.offsets = tau * counts.predicates[1:].clamp(min=1).log()

    def predicate_losses(self, log_probabilities: Tensor) -> Tensor:
        return -with_predicate_logits(log_probabilities, log_probabilities[:, 1:] + self.offsets)


def with_predicate_logits(log_probabilities: Tensor, logits: Tensor) -> Tensor:
    """[P, R] in which the real predicates share their total probability by `logits` [P, R - 1]."""
    related = log_probabilities[:, 1:].logsumexp(1, keepdim=True)
    return torch.cat([log_probabilities[:, :1], related + logits.log_softmax(1)], dim=1)
