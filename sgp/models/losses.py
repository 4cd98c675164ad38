"""The one loss: cross-entropy, summed over each image's entities and pairs and over a model's steps."""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from sgp.batch import Scores, Targets
from sgp.graph import UNKNOWN

TERMS = ("entities", "predicates")


@dataclass(frozen=True)
class Loss:
    entity_weight: NonNegativeFloat
    no_relation_weight: NonNegativeFloat

    def __call__(self, scores: Scores, targets: Targets) -> Tensor:
        """[2] the batch's weighted sums, named by `TERMS`."""
        return torch.stack([self.of_step(step, targets) for step in (*scores.earlier, scores)]).sum(0)

    def of_step(self, scores: Scores, targets: Targets) -> Tensor:
        true_label = scores.entities.gather(1, targets.labels.clamp(min=0)[:, None])[:, 0]
        entities = -(true_label * (targets.labels != UNKNOWN)).sum()
        by_predicate = -(scores.predicates * targets.predicates).sum(0)  # [R]
        predicates = self.no_relation_weight * by_predicate[0] + by_predicate[1:].sum()
        return torch.stack([self.entity_weight * entities, predicates])
