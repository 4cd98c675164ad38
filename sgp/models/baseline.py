"""The baseline: each box is labelled by itself, and each pair from its own two boxes. It has no context."""

from dataclasses import replace

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgp.batch import LOG_ZERO, Batch, Scores, log_probabilities
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Model, Parts
from sgp.models.counts import smoothed_table, table_shape
from sgp.models.gpi_layer import PairLinear
from sgp.models.layers.geometry import BOX_GEOMETRY, PAIR_GEOMETRY, box_geometry, pair_geometry
from sgp.settings import Fraction


class Baseline(Model):
    builds_on = "backbone"
    reads_features = True
    prior: Tensor  # [C, C, R]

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
        self.prior_weight, self.prior_smoothing = prior_weight, prior_smoothing
        self.register_buffer("prior", torch.zeros(table_shape(parts.vocabulary)))
        self.label_embedding = nn.Embedding(self.num_labels, label_width)
        node_width, edge_width = label_width + BOX_GEOMETRY, PAIR_GEOMETRY

        if parts.backbone is not None:
            seen = parts.backbone.settings.width
            self.entity_features = nn.Sequential(nn.LayerNorm(seen), nn.Dropout(feature_dropout))
            self.entity_head = label_head(seen + BOX_GEOMETRY, 2 * width, self.num_labels, dropout)
            self.box_look = appearance(seen, label_width, feature_dropout)
            self.union_look = appearance(seen, label_width, feature_dropout)
            node_width, edge_width = node_width + label_width, edge_width + label_width

        self.pair = PairLinear(node_width, edge_width, node_width, width)
        self.predicate_head = pair_head(width, self.num_predicates, dropout)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        self.prior.copy_(log_prior(train, self.prior_smoothing))

    def forward(self, batch: Batch) -> Scores:
        if self.backbone is not None and batch.features is None:
            batch = replace(batch, features=self.backbone(batch))
        if batch.features is None:
            logits = batch.boxes.new_zeros(len(batch.boxes), self.num_labels)
        else:
            logits = self.entity_head(torch.cat([self.entity_features(batch.features.boxes), box_geometry(batch)], 1))
        entities = batch.entity_scores(logits)
        return Scores(entities, self.predicates_given(batch, entities.argmax(1)))

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        packing = batch.packing
        nodes, edges = [self.label_embedding(labels), box_geometry(batch)], [pair_geometry(batch)]
        if batch.features is not None:
            nodes.append(self.box_look(batch.features.boxes))
            edges.append(self.union_look(batch.features.unions))
        z_i = torch.cat(nodes, dim=1)
        logits = self.predicate_head(self.pair(z_i, torch.cat(edges, dim=1), z_i, packing))
        prior = self.prior[labels[packing.subject], labels[packing.object]]
        return log_probabilities(logits + self.prior_weight * prior)


def appearance(seen: int, width: int, dropout: float) -> nn.Module:
    """Narrow a backbone's pooled features, so that they do not drown labels and geometry."""
    return nn.Sequential(nn.LayerNorm(seen), nn.Linear(seen, width), nn.Dropout(dropout))


def label_head(inputs: int, width: int, labels: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, labels))


def pair_head(width: int, predicates: int, dropout: float) -> nn.Module:
    """What follows a `PairLinear`."""
    return nn.Sequential(
        *(nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width)),
        *(nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, predicates)),
    )


def log_prior(train: Graphs, smoothing: float) -> Tensor:
    """[C, C, R] log P(predicate | subject label, object label)."""
    return torch.from_numpy(smoothed_table(train, smoothing)).log().clamp(min=LOG_ZERO)
