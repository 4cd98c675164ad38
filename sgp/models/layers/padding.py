"""Between a packed batch's rows and one padded sequence for each image, for recurrent and attention layers."""

import torch
from torch import Tensor

from sgp.batch import Packing


def to_padded(rows: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
    """From entity rows [N, D]: sequences [G, L, D] that end in zeros, and a mask [G, L] of their padding.

    The first position is never masked, so that attention over an image without boxes stays finite.
    """
    graphs = torch.arange(packing.num_graphs, device=rows.device)
    positions = torch.arange(packing.max_nodes, device=rows.device)
    counts = (packing.node_graph == graphs[:, None]).sum(1, keepdim=True)
    empty = positions >= counts
    source = torch.where(empty, len(rows), counts.cumsum(0) - counts + positions)
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])[source], empty & (positions > 0)


def to_packed(sequences: Tensor, packing: Packing) -> Tensor:
    """Entity rows [N, D] from sequences [G, L, D]. The padding entities of a fixed shape get arbitrary rows."""
    graph, position = packing.node_graph, packing.node_index
    return sequences[graph.clamp(max=packing.num_graphs - 1), position.clamp(max=packing.max_nodes - 1)]
