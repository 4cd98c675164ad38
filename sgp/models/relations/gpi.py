"""The Scene Graph Predictor of Herzig et al. (2018). Its three published variants are settings of this one model."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgp.batch import Batch, Scores, log_probabilities
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Model, Parts
from sgp.models.gpi_layer import Attention, GPILayer
from sgp.models.layers.pair_linear import PairLinear
from sgp.models.layers.scatter import sum_by
from sgp.settings import Fraction

SPATIAL_FEATURES = 12  # the box, and eight counts
COUNT_SCALE = 0.1  # brings counts near the size of the probabilities beside them


class SceneGraphPredictor(Model):
    """Refines the baseline's probabilities. Untrained, it returns them unchanged."""

    label_words: Tensor  # [C, W]; W is 0 without linguistic features
    predicate_words: Tensor  # [R, W]

    def __init__(
        self,
        parts: Parts,
        *,
        attention: Attention,
        width: PositiveInt,
        layers: PositiveInt,
        steps: PositiveInt,
        dropout: Fraction,
    ) -> None:
        super().__init__(parts)
        self.steps = steps
        self.register_buffer("label_words", torch.zeros(self.num_labels, parts.word_width))
        self.register_buffer("predicate_words", torch.zeros(self.num_predicates, parts.word_width))
        node_width = self.num_labels + SPATIAL_FEATURES + parts.word_width
        edge_width = self.num_predicates + parts.word_width

        self.gpi = self.gpi_layer(node_width, edge_width, width, attention)
        self.rho_entity_input = nn.Linear(node_width + 2 * width, width)
        self.rho_entity = rho(width, layers, dropout, outputs=2 * self.num_labels)  # logits, then a gate for each
        self.rho_relation_input = PairLinear(2 * width, edge_width, width, width)
        self.rho_relation = rho(width, layers, dropout, outputs=self.num_predicates + 1)  # logits, then one gate

    def gpi_layer(self, node_width: int, edge_width: int, width: int, attention: Attention) -> GPILayer:
        """Override it to give the layer a phi or an alpha of your own."""
        return GPILayer(node_width, edge_width, width, attention)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        if words is not None:
            for table, vectors in (self.label_words, words.labels), (self.predicate_words, words.predicates):
                table.copy_(centred(torch.from_numpy(vectors)))

    def forward(self, batch: Batch) -> Scores:
        assert batch.baseline is not None
        history = [batch.baseline]
        for _ in range(self.steps):
            history.append(self.step(batch, history[-1]))
        last = history[-1]
        return Scores(last.entities, last.predicates, tuple(history[1:-1]), last.attention)

    def step(self, batch: Batch, before: Scores) -> Scores:
        z_i = self.entity_features(batch, before.entities.exp())
        z_ij, basis = self.pair_features(before.predicates.exp())
        context = self.gpi(z_i, z_ij, batch.packing, basis)

        entities = self.rho_entity(self.rho_entity_input(torch.cat([z_i, context.s, context.g], dim=1)))
        alpha_and_g = torch.cat([context.alpha, context.g], dim=1)
        predicates = self.rho_relation(self.rho_relation_input(alpha_and_g, z_ij, context.alpha, batch.packing, basis))
        return Scores(
            batch.entity_scores(gated(entities, before.entities)),
            log_probabilities(gated(predicates, before.predicates)),
            attention=context.attention,
        )

    def entity_features(self, batch: Batch, probabilities: Tensor) -> Tensor:
        """z_i [N, C + 12 + W]: class probabilities, the box, eight counts, and the likeliest class's word vector."""
        confidence, label = probabilities.max(1)
        left, top, right, bottom = batch.unit_boxes.unbind(1)
        box = torch.stack([left, bottom, right - left, bottom - top], dim=1)

        # How many others are smaller, to the left, above, less confident; and the opposites. Ties count as neither.
        x1, y1, x2, y2 = batch.boxes.unbind(1)
        keys = torch.stack([(x2 - x1) * (y2 - y1), x1 + x2, y1 + y2, confidence.detach().half().to(x1.dtype)], dim=1)
        own, other = keys[batch.packing.subject], keys[batch.packing.object]
        counts = sum_by(torch.cat([other < own, other > own], dim=1).to(box.dtype), batch.packing.subject, len(box))

        word = confidence[:, None] * self.label_words[label]
        return torch.cat([probabilities, box, COUNT_SCALE * counts, word], dim=1)

    def pair_features(self, probabilities: Tensor) -> tuple[Tensor, Tensor | None]:
        """z_ij [P, R + W]: predicate probabilities, and the best real predicate's word vector times its probability.

        With word vectors it is returned as two factors, [P, 2R] and [2R, R + W], which is far cheaper to multiply.
        """
        if not self.predicate_words.shape[1]:
            return probabilities, None
        predicates = torch.arange(self.num_predicates, device=probabilities.device)
        best = predicates == 1 + probabilities[:, 1:].argmax(1, keepdim=True)
        identity = torch.eye(self.num_predicates, dtype=probabilities.dtype, device=probabilities.device)
        return torch.cat([probabilities, probabilities * best], dim=1), torch.block_diag(identity, self.predicate_words)


def centred(vectors: Tensor) -> Tensor:
    """Word vectors [*, W] minus their mean, at length 1 again. A row of zeros, which means no vector, stays zero.

    The mean says nothing about a class, and with it training can stall.
    """
    has_vector = vectors.any(1, keepdim=True)
    return normalize(vectors - vectors.sum(0) / has_vector.sum().clamp(min=1), dim=1) * has_vector


def rho(width: int, layers: int, dropout: float, outputs: int) -> nn.Sequential:
    """rho after its first linear map: `layers` hidden layers in all, then outputs that start at zero."""
    hidden = [module for _ in range(layers - 1) for module in (nn.ReLU(inplace=True), nn.Linear(width, width))]
    last = nn.Linear(width, outputs)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*hidden, nn.ReLU(inplace=True), nn.Dropout(dropout), last)


def gated(output: Tensor, before: Tensor) -> Tensor:
    """rho's logits plus its gate times the input logits. The gate is doubled, so that it starts at one."""
    logits, gate = output.to(before.dtype).tensor_split([before.shape[1]], dim=1)
    return logits + 2 * gate.sigmoid() * before
