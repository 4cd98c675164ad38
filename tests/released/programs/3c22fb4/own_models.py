"""A user's models, written against the public names of commit 3c22fb4. Never edit this to suit a later release."""

import numpy as np
import torch
from torch import Tensor, nn

from sgp.batch import Batch, Scores, Topology
from sgp.models.base import Model, Parts
from sgp.models.gpi_layer import GPILayer, sum_by


class Neighbours(Model):
    """Refines a baseline with counted co-occurrences and a GPI layer over edges of its own."""

    reads_features = True
    together: Tensor

    def __init__(self, parts: Parts, *, width: int, scale: float) -> None:
        super().__init__(parts)
        self.scale = scale
        self.register_buffer("together", torch.zeros(self.num_labels, self.num_labels))
        self.layer = GPILayer(self.num_labels + 4, self.num_predicates, width, attention="neighbor")
        self.to_labels = nn.Linear(2 * width, self.num_labels)
        self.to_predicates = nn.Linear(2 * width, self.num_predicates)
        for weight in (*self.to_labels.parameters(), *self.to_predicates.parameters()):
            nn.init.zeros_(weight)

    def prepare(self, train, words) -> None:
        super().prepare(train, words)
        counts = np.ones((self.num_labels, self.num_labels))
        for index in range(len(train)):
            labels = train[index].labels
            np.add.at(counts, (labels[:, None], labels[None]), 1)
        self.together.copy_(torch.from_numpy(np.log(counts * counts.sum() / np.outer(counts.sum(0), counts.sum(1)))))

    def forward(self, batch: Batch) -> Scores:
        packing, before = batch.packing, batch.baseline
        beliefs, boxes = before.entities.exp(), batch.boxes / batch.frames.repeat(1, 2)
        backwards = Topology(packing.num_graphs, packing.node_graph, packing.object, packing.subject)
        context = self.layer(torch.cat([beliefs, boxes], 1), before.predicates.exp()[packing.reverse], backwards)
        others = sum_by(beliefs[packing.object], packing.subject, len(beliefs))
        change = self.scale * others @ self.together + self.to_labels(torch.cat([context.s, context.g], 1))
        entities = batch.entity_scores(before.entities + change)
        ends = torch.cat([context.alpha[packing.subject], context.alpha[packing.object]], 1)
        predicates = self.predicates_given(batch, entities.argmax(1)) + self.to_predicates(ends)
        return Scores(entities, predicates.log_softmax(1))

    def insights(self) -> dict[str, Tensor]:
        return {"context": self.together}


class Looks(Model):
    """Reads the pixels itself."""

    builds_on = "backbone"
    reads_features = True

    def __init__(self, parts: Parts, *, label_width: int) -> None:
        super().__init__(parts)
        seen = parts.backbone.settings.width
        self.norm = nn.LayerNorm(seen)
        self.to_labels = nn.Linear(seen, len(parts.vocabulary.labels))
        self.embedding = nn.Embedding(self.num_labels, label_width)
        self.to_predicates = nn.Linear(seen + 2 * (label_width + 4), self.num_predicates)

    def forward(self, batch: Batch) -> Scores:
        features = self.backbone(batch) if batch.features is None else batch.features
        entities = batch.entity_scores(self.to_labels(self.norm(features.boxes)))
        nodes = torch.cat([self.embedding(entities.argmax(1)), batch.unit_boxes], 1)
        pairs = torch.cat([nodes[batch.packing.subject], self.norm(features.unions), nodes[batch.packing.object]], 1)
        return Scores(entities, self.to_predicates(pairs).log_softmax(1))
