"""The first layer of any network over pairs."""

from torch import Tensor, nn
from torch.nn.functional import linear

from sgp.batch import Topology


class PairLinear(nn.Module):
    """W [z_i, z_ij, z_j] + b, factored as W_s z_i + W_p z_ij + W_o z_j + b so that node terms are computed once."""

    def __init__(self, subject_width: int, edge_width: int, object_width: int, width: int) -> None:
        super().__init__()
        self.subject = nn.Linear(subject_width, width)
        self.edge = nn.Linear(edge_width, width, bias=False)
        self.object = nn.Linear(object_width, width, bias=False)

    def forward(self, z_i: Tensor, z_ij: Tensor, z_j: Tensor, graph: Topology, basis: Tensor | None = None) -> Tensor:
        """[P, D] from node rows `z_i` and `z_j` and edge rows `z_ij`.

        With a `basis`, the edge features are `z_ij @ basis`, and that wide product is never formed.
        """
        weight = self.edge.weight if basis is None else linear(self.edge.weight, basis)
        total = linear(z_ij, weight)
        return total.add_(self.subject(z_i).index_select(0, graph.subject)).add_(
            self.object(z_j).index_select(0, graph.object)
        )
