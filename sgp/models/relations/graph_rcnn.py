"""Graph R-CNN (Yang et al., 2018): a relation proposal network prunes the pairs for an attentional GCN."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from sgp.batch import LOG_ZERO, Batch, Packing, Targets
from sgp.models.base import Parts
from sgp.models.layers.geometry import BOX_GEOMETRY, box_geometry
from sgp.models.layers.heads import mlp
from sgp.models.layers.padding import to_matrices
from sgp.models.layers.scatter import sum_by, weighted_sum
from sgp.models.relations.two_stage import Inputs, Outputs, TwoStageModel, is_related, relatedness_loss
from sgp.settings import Fraction

PROPOSAL_WIDTH = 64
ATTENTION_WIDTH = 32
EXCLUDED = -1e4  # an attention score whose weight is 0


class GraphRCNN(TwoStageModel):
    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        prior_weight: NonNegativeFloat,
        layers: PositiveInt,
        proposals: PositiveInt,
    ) -> None:
        super().__init__(parts, label_width, prior_weight)
        self.proposals = proposals
        self.phi, self.psi = (mlp(self.num_labels + BOX_GEOMETRY, PROPOSAL_WIDTH, PROPOSAL_WIDTH) for _ in range(2))
        self.node_input = nn.Linear(self.box_encoder.width, width)
        self.edge_input = mlp(self.pair_encoder.width, width, width)
        self.layers = nn.ModuleList(AttentionalGCN(width) for _ in range(layers))
        self.labels = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, self.num_labels))
        self.predicates = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, self.num_predicates))

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        relatedness = self.relatedness(batch, inputs.probabilities)
        proposed = top_pairs(relatedness.detach(), batch.packing, self.proposals)
        z_i, z_ij = self.node_input(inputs.x_i), self.edge_input(inputs.x_ij)
        for layer in self.layers:
            z_i, z_ij = layer(z_i, z_ij, proposed, batch.packing)
        entities, logits = self.entities(batch, inputs.label_logits + self.labels(z_i)), self.predicates(z_ij)
        if targets is not None:  # pruned pairs are trained too, or the early proposals would decide what is learned
            return Outputs(entities, logits, {"proposals": relatedness_loss(relatedness, is_related(targets), targets)})
        return Outputs(entities, logits - pad(LOG_ZERO * ~proposed[:, None], (0, self.num_predicates - 1)))

    def relatedness(self, batch: Batch, probabilities: Tensor) -> Tensor:
        """[P] the logits <phi(p_i), psi(p_j)> of the relation proposal network, from label probabilities and boxes."""
        p = torch.cat([probabilities, box_geometry(batch)], dim=1)
        return (self.phi(p)[batch.packing.subject] * self.psi(p)[batch.packing.object]).sum(1)


def top_pairs(scores: Tensor, packing: Packing, count: int) -> Tensor:
    """[P] whether a pair is among its image's `count` best. Ties are all kept, so the boxes' order does not matter."""
    scores = scores.float()
    by_image = to_matrices(scores, packing, -torch.inf).flatten(1)
    lowest = by_image.topk(min(count, by_image.shape[1])).values[:, -1]
    return scores >= lowest[packing.pair_graph.clamp(max=packing.num_graphs - 1)]


class AttentionalGCN(nn.Module):
    """A box gathers from all other boxes (skip connections) and from its proposed pairs; a pair, from its two boxes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.skip, self.as_subject, self.as_object = (Gather(width) for _ in range(3))
        self.from_subject, self.from_object = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def forward(self, z_i: Tensor, z_ij: Tensor, proposed: Tensor, graph: Packing) -> tuple[Tensor, Tensor]:
        i, j = graph.subject, graph.object
        to_nodes = self.skip(z_i, z_i.index_select(0, j), i, torch.ones_like(proposed))
        to_nodes = to_nodes + self.as_subject(z_i, z_ij, i, proposed) + self.as_object(z_i, z_ij, j, proposed)
        to_edges = self.from_subject(z_i).index_select(0, i) + self.from_object(z_i).index_select(0, j)
        return (z_i + to_nodes).relu(), (z_ij + to_edges).relu()


class Gather(nn.Module):
    """W (sum over j of alpha_ij z_j), where alpha is the softmax of w_h . relu(W_a [z_i, z_j]) over i's sources."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, ATTENTION_WIDTH), nn.Linear(width, ATTENTION_WIDTH, bias=False)
        self.score, self.output = nn.Linear(ATTENTION_WIDTH, 1, bias=False), nn.Linear(width, width)

    def forward(self, z_i: Tensor, sources: Tensor, receiver: Tensor, kept: Tensor) -> Tensor:
        """[N, D] from `sources` [P, D], each of which goes to its `receiver` [P] if it is `kept` [P]."""
        scores = self.score((self.query(z_i).index_select(0, receiver) + self.key(sources)).relu())
        total, _ = weighted_sum(sources, scores.masked_fill(~kept[:, None], EXCLUDED), receiver, len(z_i))
        return self.output(total * (sum_by(kept, receiver, len(z_i)) > 0)[:, None])
