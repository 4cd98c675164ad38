"""The predicates that each pair should get, held sparsely: memory follows the relations, not the pairs."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sgp.batch import pair_position, to_device
from sgp.graph import Graphs, Ints, expand, starts


class PredicateTargets:
    """A pair with several annotated predicates has each in proportion. A relation from a box to itself is left out."""

    def __init__(self, graphs: Graphs) -> None:
        kept = graphs.relations[:, 0] != graphs.relations[:, 1]
        graph, (subject, object_, predicate) = graphs.relation_graph[kept], graphs.relations[kept].T
        counts, self.num_predicates = graphs.box_counts, len(graphs.vocabulary.predicates)
        pair = starts(counts * (counts - 1))[graph] + pair_position(subject, object_, counts[graph])
        entries, repeats = np.unique(pair * self.num_predicates + predicate, return_counts=True)
        self.pair, self.predicate = np.divmod(entries, self.num_predicates)  # [T] each, ascending by pair
        _, of_pair = np.unique(self.pair, return_inverse=True)
        self.probability = (repeats / np.bincount(of_pair, repeats)[of_pair]).astype(np.float32)

    def dense(self, pairs: Ints, is_annotated: NDArray[np.bool_], rows: int, device: torch.device) -> Tensor:
        """[rows, R] soft targets for these pairs [P] of the split, followed by zeros for padding.

        An image without any relation may never have been looked at for them, so its pairs get zeros too.
        """
        first, last = self.pair.searchsorted(pairs, "left"), self.pair.searchsorted(pairs, "right")
        row, entry = expand(first, last - first)
        unrelated = np.flatnonzero((first == last) & is_annotated)
        cells = np.concatenate([row * self.num_predicates + self.predicate[entry], unrelated * self.num_predicates])
        values = np.concatenate([self.probability[entry], np.ones(len(unrelated), np.float32)])
        index, source = to_device((torch.from_numpy(cells), torch.from_numpy(values)), device)
        return source.new_zeros(rows * self.num_predicates).scatter_(0, index, source).view(rows, self.num_predicates)
