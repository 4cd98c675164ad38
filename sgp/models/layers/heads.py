"""The classifiers of labels and of predicates."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sgp.batch import Batch, Topology, log_probabilities
from sgp.graph import Vocabulary
from sgp.models.base import Parts
from sgp.models.layers.encoders import BoxEncoder, PairEncoder
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.layers.geometry import BOX_GEOMETRY, PAIR_GEOMETRY, box_geometry, pair_geometry
from sgp.models.layers.pair_linear import PairLinear


class NoContext(nn.Module):
    """The trivial context layer. Others extend each z_i, to `width`, with what the rest of its graph says."""

    def __init__(self, node_width: int, edge_width: int) -> None:
        super().__init__()
        self.width = node_width

    def forward(self, z_i: Tensor, z_ij: Tensor, graph: Topology) -> tuple[Tensor, Tensor | None]:
        """[N, self.width], and attention weights [P] if there are any."""
        return z_i, None


ContextLayer = Callable[[int, int], NoContext]  # from the widths of z_i and z_ij


def with_detector_evidence(batch: Batch, logits: Tensor) -> Tensor:
    """Label logits [N, C], mixed with whatever the batch has from a detector.

    Call it outside training only. A detector is nearly always right on its own training images, so a classifier that
    was trained beside it would learn nothing.
    """
    if batch.label_logits is not None:
        logits = logits.to(batch.label_logits.dtype).lerp(batch.label_logits, batch.detector_share)
    return logits if batch.label_bias is None else logits + batch.label_bias


class EntityHead(nn.Module):
    """Labels each box from its features and geometry. Without a backbone, every label is equally likely."""

    def __init__(
        self, parts: Parts, width: int, dropout: float, feature_dropout: float, context: ContextLayer = NoContext
    ) -> None:
        super().__init__()
        self.num_labels = len(parts.vocabulary.labels)
        if parts.feature_dim:
            self.normalise = nn.Sequential(nn.LayerNorm(parts.feature_dim), nn.Dropout(feature_dropout))
            self.context = context(parts.feature_dim + BOX_GEOMETRY, PAIR_GEOMETRY)
            self.classifier = nn.Sequential(
                nn.Linear(self.context.width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, self.num_labels)
            )

    def forward(self, batch: Batch) -> Tensor:
        """[N, C] log-probabilities."""
        logits = self.logits(batch)
        is_final = self.training or batch.features is None
        return batch.entity_scores(logits if is_final else with_detector_evidence(batch, logits))

    def logits(self, batch: Batch) -> Tensor:
        """[N, C] before given labels and a detector's evidence are taken into account."""
        if batch.features is None:
            return batch.boxes.new_zeros(len(batch.boxes), self.num_labels)
        z_i = torch.cat([self.normalise(batch.features.boxes), box_geometry(batch)], dim=1)
        if type(self.context) is not NoContext:
            z_i, _ = self.context(z_i, pair_geometry(batch), batch.packing)
        return self.classifier(z_i)


class PredicateClassifier(nn.Module):
    """Two hidden layers over (z_i, z_ij, z_j), plus `prior_weight` times the frequency bias of the two labels."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        node_width: int,
        edge_width: int,
        width: int,
        dropout: float,
        prior_weight: float = 0.5,
        prior_smoothing: float = 200,
    ) -> None:
        super().__init__()
        self.pair = PairLinear(node_width, edge_width, node_width, width)
        self.layers = nn.Sequential(
            *(nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width)),
            *(nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, len(vocabulary.predicates))),
        )
        self.prior_weight, self.prior = prior_weight, FrequencyBias(vocabulary, prior_smoothing)

    def forward(self, z_i: Tensor, z_ij: Tensor, labels: Tensor, graph: Topology) -> Tensor:
        """[P, R] log-probabilities."""
        prior = self.prior(labels[graph.subject], labels[graph.object])
        return log_probabilities(self.layers(self.pair(z_i, z_ij, z_i, graph)) + self.prior_weight * prior)


class UnionGate(nn.Module):
    """The predicate logits of Neural Motifs and its successors: W_r ((W_h d_i + W_t d_j) * u_ij).

    d_i is a box's context, and u_ij a pair's union features and geometry after two layers.
    """

    def __init__(self, node_width: int, edge_width: int, width: int, num_predicates: int, dropout: float) -> None:
        super().__init__()
        self.head, self.tail = nn.Linear(node_width, width), nn.Linear(node_width, width, bias=False)
        self.union = mlp(edge_width, width, width)
        self.dropout, self.output = nn.Dropout(dropout), nn.Linear(width, num_predicates)

    def forward(self, d_i: Tensor, z_ij: Tensor, graph: Topology) -> Tensor:
        """[P, R]"""
        d_i = self.dropout(d_i)
        gate = self.head(d_i).index_select(0, graph.subject) + self.tail(d_i).index_select(0, graph.object)
        return self.output(self.dropout(gate * self.union(z_ij)))


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class RelationHead(nn.Module):
    """From labelled boxes to predicates: the two encoders, a context layer, and the classifier."""

    def __init__(
        self,
        parts: Parts,
        width: int,
        label_width: int,
        dropout: float,
        feature_dropout: float,
        prior_weight: float,
        prior_smoothing: float,
        context: ContextLayer = NoContext,
    ) -> None:
        super().__init__()
        self.box_encoder = BoxEncoder(parts, label_width, feature_dropout)
        self.pair_encoder = PairEncoder(parts, label_width, feature_dropout)
        self.context = context(self.box_encoder.width, self.pair_encoder.width)
        self.classifier = PredicateClassifier(
            parts.vocabulary, self.context.width, self.pair_encoder.width, width, dropout, prior_weight, prior_smoothing
        )

    def forward(self, batch: Batch, labels: Tensor, z_ij: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Log-probabilities [P, R] if the boxes had these labels [N], and the context layer's attention [P].

        `z_ij` is the pair encoder's output, if the caller has it already.
        """
        z_i, z_ij = self.box_encoder(batch, labels), self.pair_encoder(batch) if z_ij is None else z_ij
        z_i, attention = self.context(z_i, z_ij, batch.packing)
        return self.classifier(z_i, z_ij, labels, batch.packing), attention
