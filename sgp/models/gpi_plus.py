"""`gpi_plus`: a second opinion from two GPI layers, one for labels and one for predicates, mixed with the baseline's.

A baseline is far surer on its training images than on new ones, so a model that learns to correct its probabilities
has little to learn from. These layers learn from features and geometry instead, and validation sets the mixture.
"""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Scores, Topology, log_probabilities
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Model, Parts
from sgp.models.baseline import appearance, label_head, log_prior, pair_head
from sgp.models.counts import table_shape
from sgp.models.gpi_layer import GPILayer, PairLinear
from sgp.models.layers.geometry import BOX_GEOMETRY, PAIR_GEOMETRY, box_geometry, pair_geometry
from sgp.settings import Fraction

OWN_EMBEDDING = 0.3  # its scale beside a label's word vector, so that rare labels lean on their words


class InContext(nn.Module):
    """Extends z_k to what rho reads: (z_k, s_k, g). With a `width` of 0 it stays z_k."""

    def __init__(self, node_width: int, edge_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.gpi = GPILayer(node_width, edge_width, width, "feature") if width else None
        self.normalise = nn.Sequential(nn.LayerNorm(width, elementwise_affine=False), nn.Dropout(dropout))
        self.width = node_width + 2 * width

    def forward(self, z_i: Tensor, z_ij: Tensor, graph: Topology) -> tuple[Tensor, Tensor | None]:
        """[N, self.width], and the attention [P]."""
        if self.gpi is None:
            return z_i, None
        context = self.gpi(z_i, z_ij, graph)
        return torch.cat([z_i, self.normalise(context.s), self.normalise(context.g)], dim=1), context.attention


class GPIPlus(Model):
    """`strength` is its own share of the log-probabilities. It starts at 0, where the model is the baseline."""

    reads_features = True
    strengths = (0.5, 0.75, 1.0)
    prior: Tensor  # [C, C, R]
    label_words: Tensor  # [C, W]

    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        context_width: NonNegativeInt,
        label_width: PositiveInt,
        dropout: Fraction,
        feature_dropout: Fraction,
        prior_weight: NonNegativeFloat,
        prior_smoothing: PositiveFloat,
    ) -> None:
        super().__init__(parts)
        self.prior_weight, self.prior_smoothing = prior_weight, prior_smoothing
        self.register_buffer("prior", torch.zeros(table_shape(parts.vocabulary)))
        self.register_buffer("label_words", torch.zeros(self.num_labels, parts.word_width))
        self.label_embedding = nn.Embedding(self.num_labels, label_width)
        self.word_embedding = nn.Linear(parts.word_width, label_width) if parts.word_width else None
        node_width, edge_width = label_width + BOX_GEOMETRY, PAIR_GEOMETRY

        if self.backbone is not None:
            seen = self.backbone.settings.width
            self.entity_features = nn.Sequential(nn.LayerNorm(seen), nn.Dropout(feature_dropout))
            self.label_gpi = InContext(seen + BOX_GEOMETRY, PAIR_GEOMETRY, context_width, feature_dropout)
            self.rho_entity = label_head(self.label_gpi.width, 2 * width, self.num_labels, dropout)
            self.box_look = appearance(seen, label_width, feature_dropout)
            self.union_look = appearance(seen, label_width, feature_dropout)
            node_width, edge_width = node_width + label_width, edge_width + label_width

        self.predicate_gpi = InContext(node_width, edge_width, context_width, feature_dropout)
        self.rho_relation_input = PairLinear(self.predicate_gpi.width, edge_width, self.predicate_gpi.width, width)
        self.rho_relation = pair_head(width, self.num_predicates, dropout)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        self.prior.copy_(log_prior(train, self.prior_smoothing))
        if words is not None:
            centred = torch.from_numpy(words.labels - words.labels.mean(0))
            self.label_words.copy_(centred / centred.std(correction=0).clamp(min=1e-6))

    def forward(self, batch: Batch) -> Scores:
        """In training it gives its own opinion alone, so that it cannot lean on the baseline's."""
        assert batch.baseline is not None
        boxes, pairs = box_geometry(batch), pair_geometry(batch)
        own = batch.baseline.entities
        if batch.features is not None:
            z_i = torch.cat([self.entity_features(batch.features.boxes), boxes], dim=1)
            own = batch.entity_scores(self.rho_entity(self.label_gpi(z_i, pairs, batch.packing)[0]))
        entities = batch.entity_scores(batch.baseline.entities.lerp(own, 0.5 if self.training else self.strength))

        labels = entities.argmax(1)
        predicates, attention = self.own_predicates(batch, labels, boxes, pairs)
        if self.training:
            return Scores(own, predicates)
        predicates = log_probabilities(self.predicates_given(batch, labels).lerp(predicates, self.strength))
        return Scores(entities, predicates, attention=attention)

    def own_predicates(
        self, batch: Batch, labels: Tensor, boxes: Tensor, pairs: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Log-probabilities [P, R] and the attention [P], from labels [N] and the geometry of boxes and pairs."""
        embedded = self.label_embedding(labels)
        if self.word_embedding is not None:
            embedded = OWN_EMBEDDING * embedded + self.word_embedding(self.label_words)[labels]
        nodes, edges = [embedded, boxes], [pairs]
        if batch.features is not None:
            nodes.append(self.box_look(batch.features.boxes))
            edges.append(self.union_look(batch.features.unions))
        z_ij = torch.cat(edges, dim=1)
        z_i, attention = self.predicate_gpi(torch.cat(nodes, dim=1), z_ij, batch.packing)
        logits = self.rho_relation(self.rho_relation_input(z_i, z_ij, z_i, batch.packing))
        prior = self.prior[labels[batch.packing.subject], labels[batch.packing.object]]
        return log_probabilities(logits + self.prior_weight * prior), attention
