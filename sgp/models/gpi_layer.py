"""The graph-permutation-invariant layer of Herzig et al., for any node and edge features and any set of edges.

    s_i = sum over the neighbours j of i of phi(z_i, z_ij, z_j)
    g   = sum over the nodes i of alpha(z_i, s_i)
    y_k = rho(z_k, s_k, g)

With attention, both sums are weighted by a softmax.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from sgp.batch import Topology
from sgp.models.layers.pair_linear import PairLinear
from sgp.models.layers.scatter import sum_by, weighted_sum

__all__ = ["Context", "GPILayer", "PairLinear", "sum_by"]

Attention = Literal["none", "neighbor", "feature"]  # plain sums; one weight a term; one weight a term and feature


@dataclass(frozen=True)
class Context:
    """What the layer found, for each node."""

    s: Tensor  # [N, D] from its neighbours
    alpha: Tensor  # [N, D] its term of the graph's sum
    g: Tensor  # [N, D] its whole graph
    attention: Tensor | None  # [P] the weight of each edge in its subject's sum, averaged over features
    y: Tensor | None = None  # [N, *] rho's output, if the layer has a rho


class FactoredPhi(PairLinear):
    """The default phi, which never forms the concatenation of its arguments."""

    def forward(self, z_i: Tensor, z_ij: Tensor, z_j: Tensor, graph: Topology, basis: Tensor | None = None) -> Tensor:
        return super().forward(z_i, z_ij, z_j, graph, basis).relu_()


class LinearReLU(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).relu()


class GPILayer(nn.Module):
    """phi, alpha and rho, and the networks that score the terms of the two sums from the same inputs.

    A module that is given as `phi`, `alpha` or `rho` reads the concatenation of that function's arguments. phi and
    alpha give `width` numbers, and are by default one layer with a ReLU. Without `rho`, the caller applies its own.
    """

    def __init__(
        self,
        node_width: int,
        edge_width: int,
        width: int,
        attention: Attention = "none",
        *,
        phi: nn.Module | None = None,
        alpha: nn.Module | None = None,
        rho: nn.Module | None = None,
    ) -> None:
        super().__init__()
        scores = {"none": 0, "neighbor": 1, "feature": width}[attention]
        self.phi = FactoredPhi(node_width, edge_width, node_width, width) if phi is None else phi
        self.alpha = LinearReLU(node_width + width, width) if alpha is None else alpha
        self.rho = rho
        self.phi_score = PairLinear(node_width, edge_width, node_width, scores) if scores else None
        self.alpha_score = nn.Linear(node_width + width, scores) if scores else None

    def forward(self, z_i: Tensor, z_ij: Tensor, graph: Topology, basis: Tensor | None = None) -> Context:
        """From node features [N, *] and edge features [P, *]. For `basis`, see `PairLinear`."""
        if isinstance(self.phi, FactoredPhi):
            phi = self.phi(z_i, z_ij, z_i, graph, basis)
        else:
            edges = z_ij if basis is None else z_ij @ basis
            phi = self.phi(torch.cat([z_i[graph.subject], edges, z_i[graph.object]], dim=1))
        scores = self.phi_score(z_i, z_ij, z_i, graph, basis) if self.phi_score else None
        s, attention = weighted_sum(phi, scores, graph.subject, len(z_i), keep_weights=not self.training)

        z_and_s = torch.cat([z_i, s], dim=1)
        alpha = self.alpha(z_and_s)
        scores = self.alpha_score(z_and_s) if self.alpha_score else None
        g, _ = weighted_sum(alpha, scores, graph.node_graph, graph.num_graphs + 1)  # one more for the padding graph
        g = g.index_select(0, graph.node_graph)
        return Context(s, alpha, g, attention, None if self.rho is None else self.rho(torch.cat([z_i, s, g], dim=1)))
