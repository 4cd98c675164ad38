"""`gpi_plus`: the baseline's two heads with a GPI layer in each, trained anew and mixed with the baseline's output.

A baseline is far surer on its training images than on new ones, so a model that learns to correct its probabilities
has little to learn from. These heads learn from features and geometry instead, and validation sets the mixture.

A third head predicts predicates from the layout alone: labels and boxes, without features. It is the same with any
backbone, so it can be pre-trained on annotations that have no images.
"""

from dataclasses import replace
from functools import partial

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Scores, Targets, Topology, log_probabilities
from sgp.graph import UNKNOWN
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
        layout: bool = False,
        layout_rate: NonNegativeFloat = 1,
    ) -> None:
        super().__init__(parts)
        gpi = partial(GPIContext, width=context_width, dropout=feature_dropout)
        context: ContextLayer = gpi if context_width else NoContext
        settings = width, label_width, dropout, feature_dropout, prior_weight, prior_smoothing, context
        self.entity_head = EntityHead(parts, 2 * width, dropout, feature_dropout, context)
        self.relation_head = RelationHead(parts, *settings) if parts.feature_dim or not layout else None
        self.layout_head = RelationHead(replace(parts, feature_dim=0), *settings) if layout else None
        self.layout_rate = layout_rate

    def forward(self, batch: Batch) -> Scores:
        entities = self.mixed_entities(batch, self.entity_head(batch), self.strength)
        labels = entities.argmax(1)
        predicates, attention = zip(*(head(batch, labels) for head in self.relation_heads), strict=True)
        mixed = self.predicates_given(batch, labels).lerp(torch.stack(predicates).mean(0), self.strength)
        return Scores(entities, log_probabilities(mixed), attention=attention[0])

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        """Each head has the loss on its own scores, unmixed, so that it cannot rely on another's."""
        own = self.entity_head(batch)
        labels = self.mixed_entities(batch, own, 0.5).argmax(1)
        first, *others = (head(batch, labels)[0] for head in self.relation_heads)
        terms = self.criterion(Scores(own, first), targets)
        for predicates in others:
            without_labels = replace(targets, labels=torch.full_like(targets.labels, UNKNOWN))
            terms["layout"] = torch.stack([*self.criterion(Scores(own, predicates), without_labels).values()]).sum()
        return terms

    def mixed_entities(self, batch: Batch, own: Tensor, share: Tensor | float) -> Tensor:
        assert batch.baseline is not None
        return batch.entity_scores(batch.baseline.entities.lerp(own, share))

    @property
    def relation_heads(self) -> list[RelationHead]:
        return [head for head in (self.relation_head, self.layout_head) if head is not None]

    def learning_rate_factors(self) -> dict[str, float]:
        return {"layout_head.": self.layout_rate}
