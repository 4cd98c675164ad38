"""FREQ (Zellers et al., 2018): a pair's predicates are as frequent as they were for its two labels in training."""

from torch import Tensor

from sgp.batch import Batch, Scores
from sgp.models.base import Model, Parts
from sgp.models.layers.frequency_bias import FrequencyBias


class Frequency(Model):
    """PredCls by itself; with a baseline to label the boxes, SGCls too."""

    builds_on = "optional baseline"

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.table = FrequencyBias(parts.vocabulary, smoothing=None)

    def forward(self, batch: Batch) -> Scores:
        uniform = batch.boxes.new_zeros(len(batch.boxes), self.num_labels)
        entities = batch.entity_scores(batch.baseline.entities if batch.baseline else uniform)
        return Scores(entities, self.predicates_given(batch, entities.argmax(1)))

    def predicates_given(self, batch: Batch, labels: Tensor) -> Tensor:
        return self.table(labels[batch.packing.subject], labels[batch.packing.object])
