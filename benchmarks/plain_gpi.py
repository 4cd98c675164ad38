"""The Scene Graph Predictor as its equations are written: a dense table of pairs, and inputs joined side by side.

It borrows the weights of the packed model and none of its code, so tests and benchmarks can hold one against the
other. B is the number of images and n their largest number of entities; with B = 1 nothing is padded.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from sgp.batch import LOG_ZERO, Batch, Targets
from sgp.graph import UNKNOWN
from sgp.models.gpi_layer import PairLinear
from sgp.models.relations.gpi import COUNT_SCALE, SceneGraphPredictor


@dataclass(frozen=True)
class Dense:
    real: Tensor  # [B, n] whether an entity is not padding
    pairs: Tensor  # [B, n, n] whether (i, j) are two different real entities
    boxes: Tensor  # [B, n, 4]
    unit_boxes: Tensor  # [B, n, 4]
    given: Tensor  # [B, n]
    entities: Tensor  # [B, n, C] the baseline's
    predicates: Tensor  # [B, n, n, R]
    true_labels: Tensor  # [B, n]
    true_predicates: Tensor  # [B, n, n, R]

    @classmethod
    def of(cls, batch: Batch, targets: Targets, images: range) -> Self:
        """Some successive images of a packed batch."""
        assert batch.baseline is not None
        packing, chosen = batch.packing, torch.tensor(images, device=batch.boxes.device)
        nodes, edges = torch.isin(packing.node_graph, chosen), torch.isin(packing.pair_graph, chosen)
        counts = (packing.node_graph[:, None] == chosen).sum(0)
        positions = torch.arange(max(int(counts.max()), 1), device=chosen.device)
        real = positions < counts[:, None]
        pairs = real[:, :, None] & real[:, None] & (positions[:, None] != positions)

        def spread(rows: Tensor, mask: Tensor, fill: int = 0) -> Tensor:
            table = rows.new_full((*mask.shape, *rows.shape[1:]), fill)
            table[mask] = rows[nodes if mask is real else edges]
            return table

        return cls(
            real,
            pairs,
            *(spread(rows, real) for rows in (batch.boxes, batch.unit_boxes, batch.labels, batch.baseline.entities)),
            spread(batch.baseline.predicates, pairs),
            spread(targets.labels, real, UNKNOWN),
            spread(targets.predicates, pairs),
        )


class PlainGPI:
    """Make one for each training step: it joins the factored weights into whole matrices."""

    def __init__(self, model: SceneGraphPredictor) -> None:
        self.model = model
        self.whole = {
            layer: torch.cat([layer.subject.weight, layer.edge.weight, layer.object.weight], dim=1)
            for layer in model.modules()
            if isinstance(layer, PairLinear)
        }

    def __call__(self, images: Dense) -> list[tuple[Tensor, Tensor]]:
        """Each step's log-probabilities of entities [B, n, C] and of predicates [B, n, n, R]."""
        history = [(images.entities, images.predicates)]
        for _ in range(self.model.steps):
            history.append(self.step(images, *history[-1]))
        return history[1:]

    def step(self, images: Dense, entities: Tensor, predicates: Tensor) -> tuple[Tensor, Tensor]:
        model, gpi = self.model, self.model.gpi
        z_i, z_ij = self.entity_features(images, entities.exp()), self.pair_features(predicates.exp())

        triples = side_by_side(z_i, z_ij, z_i)
        scores = self.on_pairs(gpi.phi_score, triples) if gpi.phi_score else None
        s = attend(self.on_pairs(gpi.phi, triples).relu(), scores, images.pairs)
        z_and_s = torch.cat([z_i, s], dim=-1)
        alpha = gpi.alpha(z_and_s).relu()
        g = attend(alpha, gpi.alpha_score(z_and_s) if gpi.alpha_score else None, images.real)
        g = g[:, None].expand_as(alpha)

        logits, gate = model.rho_entity(model.rho_entity_input(torch.cat([z_i, s, g], dim=-1))).chunk(2, dim=-1)
        refined = (logits + 2 * gate.sigmoid() * entities).log_softmax(-1)
        certain = (1 - one_hot(images.given.clamp(min=0), model.num_labels)) * LOG_ZERO
        refined = torch.where(images.given[..., None] == UNKNOWN, refined, certain)

        inputs = side_by_side(torch.cat([alpha, g], dim=-1), z_ij, alpha)
        output = model.rho_relation(self.on_pairs(model.rho_relation_input, inputs))
        return refined, (output[..., :-1] + 2 * output[..., -1:].sigmoid() * predicates).log_softmax(-1)

    def on_pairs(self, layer: PairLinear, triples: Tensor) -> Tensor:
        return linear(triples, self.whole[layer], layer.subject.bias)

    def entity_features(self, images: Dense, probabilities: Tensor) -> Tensor:
        confidence, label = probabilities.max(-1)
        x1, y1, x2, y2 = images.boxes.unbind(-1)
        keys = [(x2 - x1) * (y2 - y1), (x1 + x2) / 2, (y1 + y2) / 2, confidence.half()]
        fewer = [((key[:, None] < key[:, :, None]) & images.pairs).sum(2) for key in keys]
        more = [((key[:, None] > key[:, :, None]) & images.pairs).sum(2) for key in keys]
        left, top, right, bottom = images.unit_boxes.unbind(-1)
        counts = [COUNT_SCALE * count.to(left.dtype) for count in fewer + more]
        spatial = torch.stack([left, bottom, right - left, bottom - top, *counts], dim=-1)
        return torch.cat([probabilities, spatial, confidence[..., None] * self.model.label_words[label]], dim=-1)

    def pair_features(self, probabilities: Tensor) -> Tensor:
        confidence, predicate = probabilities[..., 1:].max(-1)
        return torch.cat([probabilities, confidence[..., None] * self.model.predicate_words[1 + predicate]], dim=-1)

    def loss(self, images: Dense, *, entity_weight: float, no_relation_weight: float) -> Tensor:
        learned = images.true_labels != UNKNOWN
        labels = one_hot(images.true_labels.clamp(min=0), self.model.num_labels) * learned[..., None]
        shares = images.true_predicates.clone()
        shares[..., 0] *= no_relation_weight
        steps = [entity_weight * (labels * y_i).sum() + (shares * y_ij).sum() for y_i, y_ij in self(images)]
        return -torch.stack(steps).sum()


def side_by_side(z_i: Tensor, z_ij: Tensor, z_j: Tensor) -> Tensor:
    """[B, n, n, *] (z_i, z_ij, z_j) for every i and j."""
    n = z_ij.shape[1]
    return torch.cat([z_i[:, :, None].expand(-1, n, n, -1), z_ij, z_j[:, None].expand(-1, n, n, -1)], dim=-1)


def attend(terms: Tensor, scores: Tensor | None, present: Tensor) -> Tensor:
    """The sum over the last axis of `present`, weighted by a softmax if there are scores."""
    weights = present[..., None]
    if scores is not None:
        weights = weights * scores.masked_fill(~weights, -1e9).softmax(-2)
    return (weights * terms).sum(-2)
