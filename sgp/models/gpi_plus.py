"""`gpi_plus`: the baseline's two heads with a GPI layer in each, trained anew and mixed with the baseline's output.

A baseline is far surer on its training images than on new ones, so a model that learns to correct its probabilities
has little to learn from. These heads learn from features and geometry instead, and validation sets the mixture.
"""

from functools import partial

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Scores, Topology, log_probabilities
from sgp.models.base import Model, Parts
from sgp.models.gpi_layer import GPILayer
from sgp.models.layers.heads import ContextLayer, EntityHead, NoContext, RelationHead
from sgp.settings import Fraction


class GPIContext(NoContext):
    """Extends z_k to what rho reads: (z_k, s_k, g)."""

    def __init__(self, node_width: int, edge_width: int, width: int, dropout: float) -> None:
        super().__init__(node_width, edge_width)
        self.gpi = GPILayer(node_width, edge_width, width, "feature")
        self.normalise = nn.Sequential(nn.LayerNorm(width, elementwise_affine=False), nn.Dropout(dropout))
        self.width = node_width + 2 * width

    def forward(self, z_i: Tensor, z_ij: Tensor, graph: Topology) -> tuple[Tensor, Tensor | None]:
        context = self.gpi(z_i, z_ij, graph)
        return torch.cat([z_i, self.normalise(context.s), self.normalise(context.g)], dim=1), context.attention


class GPIPlus(Model):
    """`strength` is its own heads' share of the log-probabilities. It starts at 0, where the model is the baseline."""

    reads_features = True
    strengths = (0.5, 0.75, 1.0)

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
        gpi = partial(GPIContext, width=context_width, dropout=feature_dropout)
        context: ContextLayer = gpi if context_width else NoContext
        self.entity_head = EntityHead(parts, 2 * width, dropout, feature_dropout, context)
        self.relation_head = RelationHead(
            parts, width, label_width, dropout, feature_dropout, prior_weight, prior_smoothing, context
        )

    def forward(self, batch: Batch) -> Scores:
        """In training it gives its own heads' scores unmixed, so that they cannot rely on the baseline's."""
        assert batch.baseline is not None
        own = self.entity_head(batch)
        entities = batch.entity_scores(batch.baseline.entities.lerp(own, 0.5 if self.training else self.strength))
        labels = entities.argmax(1)
        predicates, attention = self.relation_head(batch, labels)
        if self.training:
            return Scores(own, predicates)
        predicates = log_probabilities(self.predicates_given(batch, labels).lerp(predicates, self.strength))
        return Scores(entities, predicates, attention=attention)
