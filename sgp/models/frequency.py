"""FREQ (Zellers et al., 2018): a pair's predicates are as frequent as they were for its two labels in training."""

import torch
from torch import Tensor

from sgp.batch import LOG_ZERO, Batch, Scores
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Model, Parts
from sgp.models.counts import frequency_table, table_shape


class Frequency(Model):
    """PredCls by itself; with a baseline to label the boxes, SGCls too."""

    builds_on = "optional baseline"
    table: Tensor  # [C, C, R] log-probabilities

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.register_buffer("table", torch.zeros(table_shape(parts.vocabulary)))

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        self.table.copy_(torch.from_numpy(frequency_table(train)).log().clamp(min=LOG_ZERO))

    def forward(self, batch: Batch) -> Scores:
        uniform = batch.boxes.new_zeros(len(batch.boxes), self.num_labels)
        entities = batch.entity_scores(batch.baseline.entities if batch.baseline else uniform)
        return Scores(entities, self.predicates_given(batch, entities.argmax(1)))

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        return self.table[labels[batch.packing.subject], labels[batch.packing.object]]
