"""A conditional random field over an image's labels, after Rabinovich et al. (2007).

    p(c_1, ..., c_n)  ~  product over i of p(c_i)  x  exp(strength x sum over i < j of phi(c_i, c_j))

p(c_i) is the baseline's, and phi is the labels' pointwise mutual information in training images.
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from sgp.batch import Batch, Scores
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Model, Parts
from sgp.models.counts import pair_counts
from sgp.models.layers.scatter import sum_by


class CRF(Model):
    reads_features = True  # for the baseline's predicate head
    strengths = (0.0, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
    phi: Tensor  # [C, C], symmetric

    def __init__(self, parts: Parts, *, iterations: PositiveInt, smoothing: PositiveFloat) -> None:
        super().__init__(parts)
        self.iterations, self.smoothing = iterations, smoothing
        self.register_buffer("phi", torch.zeros(self.num_labels, self.num_labels))

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        together = pair_counts(train)
        by_chance = np.outer(together.sum(0), together.sum(0)) / max(together.sum(), 1)
        self.phi.copy_(torch.from_numpy(np.log((together + self.smoothing) / (by_chance + self.smoothing))))

    def forward(self, batch: Batch) -> Scores:
        entities = self.mean_field(batch)
        return Scores(entities, self.predicates_given(batch, entities.argmax(1)))

    def mean_field(self, batch: Batch) -> Tensor:
        """[N, C] log q_i. All entities are updated at once, which keeps the invariance; half steps keep it stable."""
        assert batch.baseline is not None
        graph, log_p = batch.packing.node_graph, batch.baseline.entities
        field = torch.zeros_like(log_p)
        for _ in range(self.iterations):
            q = batch.entity_scores(log_p + field).exp()
            others = sum_by(q, graph, batch.packing.num_graphs + 1)[graph] - q
            field = (field + self.strength * others @ self.phi) / 2
        return batch.entity_scores(log_p + field)

    def diagnostics(self) -> dict[str, Tensor]:
        return {"context": self.phi}
