"""The baseline: each box is labelled by itself, and each pair from its own two boxes. It has no context."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from sgp.batch import Batch, Scores, with_given_labels
from sgp.graph import UNKNOWN
from sgp.models.base import Model, Parts
from sgp.models.layers.heads import EntityHead, RelationHead
from sgp.settings import Fraction


class Baseline(Model):
    builds_on = "backbone"

    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        feature_dropout: Fraction,
        prior_weight: NonNegativeFloat,
        prior_smoothing: PositiveFloat,
    ) -> None:
        super().__init__(parts)
        self.entity_head = EntityHead(parts, 2 * width, dropout, feature_dropout)
        self.relation_head = RelationHead(
            parts, width, label_width, dropout, feature_dropout, prior_weight, prior_smoothing
        )

    def forward(self, batch: Batch) -> Scores:
        entities = self.entity_head(batch)
        return Scores(entities, self.predicates_given(batch, entities.argmax(1)))

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        return self.relation_head(batch, labels)[0]

    def with_and_without_labels(self, batch: Batch) -> tuple[Scores, Scores]:
        """The labels change neither the label classifier's output nor the pairs' encoding."""
        entities = self.entity_head(replace(batch, labels=torch.full_like(batch.labels, UNKNOWN)))
        z_ij = self.relation_head.pair_encoder(batch)
        given, guessed = (
            Scores(each, self.relation_head(batch, each.argmax(1), z_ij)[0])
            for each in (with_given_labels(entities, batch.labels), entities)
        )
        return given, guessed
