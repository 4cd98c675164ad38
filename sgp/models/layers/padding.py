"""Between a packed batch's rows and one padded sequence for each image, for recurrent and attention layers."""

import torch
from torch import Tensor

from sgp.batch import Packing


def to_padded(rows: Tensor, packing: Packing) -> tuple[Tensor, Tensor]:
    """From entity rows [N, D]: sequences [G, L, D] that end in zeros, and a mask [G, L] of their padding.

    The first position is never masked, so that attention over an image without boxes stays finite.
    """
    positions, counts = torch.arange(packing.max_nodes, device=rows.device), box_counts(packing)[:, None]
    empty = positions >= counts
    source = torch.where(empty, len(rows), counts.cumsum(0) - counts + positions)
    return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])[source], empty & (positions > 0)


def to_packed(sequences: Tensor, packing: Packing) -> Tensor:
    """Entity rows [N, D] from sequences [G, L, D]. The padding entities of a fixed shape get arbitrary rows."""
    graph, position = packing.node_graph, packing.node_index
    return sequences[graph.clamp(max=packing.num_graphs - 1), position.clamp(max=packing.max_nodes - 1)]


def to_matrices(values: Tensor, packing: Packing, fill: float) -> Tensor:
    """From one value a pair [P]: [G, L, L] by subject and object, with `fill` on the diagonal and as padding."""
    length = packing.max_nodes
    position = packing.node_index.clamp(max=length - 1)
    matrices = values.new_full((packing.num_graphs + 1, length, length), fill)  # one more for the padding graph
    return matrices.index_put((packing.pair_graph, position[packing.subject], position[packing.object]), values)[:-1]


def box_counts(packing: Packing) -> Tensor:
    """[G] without waiting for the device."""
    return (packing.node_graph == torch.arange(packing.num_graphs, device=packing.node_graph.device)[:, None]).sum(1)


def sorting_rows(keys: Tensor, packing: Packing) -> Tensor:
    """[N] the rows that put each image's boxes in ascending order of `keys` [N]. Ties keep their order."""
    by_key = keys.argsort(stable=True)
    return by_key[packing.node_graph[by_key].argsort(stable=True)]
