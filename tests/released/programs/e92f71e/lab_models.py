"""A user's models and losses, written against the docs of commit e92f71e. Never edit this to suit a later release."""

import numpy as np
import torch
from torch import nn

from sgp.batch import Batch, Scores, Targets, log_probabilities
from sgp.models.base import Model, Parts
from sgp.models.gpi_layer import GPILayer
from sgp.models.layers import encoders, frequency_bias, heads, padding, scatter
from sgp.models.losses import ClassCounts, CrossEntropy, Loss


class BoxTransformer(Model):
    """Trains with teacher forcing and an auxiliary loss, and takes a detector's evidence on the labels."""

    builds_on = "backbone"

    def __init__(self, parts: Parts, *, width: int, auxiliary_weight: float):
        super().__init__(parts)
        self.auxiliary_weight = auxiliary_weight
        self.embed = nn.Sequential(nn.LayerNorm(parts.feature_dim), nn.Linear(parts.feature_dim, width))
        self.context = nn.TransformerEncoderLayer(width, 2, width, dropout=0, batch_first=True, norm_first=True)
        self.early_labels, self.labels = nn.Linear(width, self.num_labels), nn.Linear(width, self.num_labels)
        self.boxes = encoders.BoxEncoder(parts, width, dropout=0.1)
        self.pairs = encoders.PairEncoder(parts, width, dropout=0.1)
        self.predicates = heads.PredicateClassifier(
            parts.vocabulary, width + self.boxes.width, self.pairs.width, width, dropout=0.1
        )

    def forward(self, batch: Batch, labels=None) -> Scores:
        sequences, mask = padding.to_padded(self.embed(batch.features.boxes), batch.packing)
        in_context = padding.to_packed(self.context(sequences, src_key_padding_mask=mask), batch.packing)
        logits = self.labels(in_context)
        entities = batch.entity_scores(logits if self.training else heads.with_detector_evidence(batch, logits))
        labels = entities.argmax(1) if labels is None else labels
        z_i = torch.cat([in_context, self.boxes(batch, labels)], dim=1)
        return Scores(entities, self.predicates(z_i, self.pairs(batch), labels, batch.packing))

    def loss(self, batch: Batch, targets: Targets):
        terms = self.criterion(self(batch, batch.with_labels(targets.labels).labels), targets)
        logits = self.early_labels(self.embed(batch.features.boxes))
        early = nn.functional.cross_entropy(logits, targets.labels, ignore_index=-1, reduction="sum")
        return terms | {"early_labels": self.auxiliary_weight * early}


class SecondOpinion(Model):
    """Adds its own logits to a baseline's, at the strength that validation chooses."""

    reads_features = True
    strengths = (0.4, 0.8)

    def __init__(self, parts: Parts, *, width: int):
        super().__init__(parts)
        self.register_buffer("together", torch.zeros(self.num_labels, self.num_labels))
        self.entity_head = heads.EntityHead(parts, width, 0.0, 0.0)
        self.prior = frequency_bias.FrequencyBias(parts.vocabulary, 10)
        self.layer = GPILayer(self.num_labels + 4, self.num_predicates, width, attention="neighbor")
        self.score = nn.Linear(width, 1)
        self.to_labels, self.to_predicates = nn.Linear(width, self.num_labels), nn.Linear(width, self.num_predicates)

    def prepare(self, train, words):
        super().prepare(train, words)
        counts = np.ones((self.num_labels, self.num_labels))
        for graph in train:
            np.add.at(counts, (graph.labels[:, None], graph.labels[None]), 1)
        self.together.copy_(torch.from_numpy(np.log(counts * counts.sum() / np.outer(counts.sum(0), counts.sum(1)))))

    def forward(self, batch: Batch) -> Scores:
        return self.refined(batch, self.strength)

    def loss(self, batch: Batch, targets: Targets):
        return self.criterion(self.refined(batch, 1.0), targets)

    def refined(self, batch, strength):
        packing, before, count = batch.packing, batch.baseline, len(batch.boxes)
        beliefs, boxes = before.entities.exp(), batch.boxes / batch.image_sizes.repeat(1, 2)
        context = self.layer(torch.cat([beliefs, boxes], 1), before.predicates.exp()[packing.reverse], packing)
        objects = context.s[packing.object]
        attended, attention = scatter.weighted_sum(objects, self.score(objects), packing.subject, count, True)
        others = scatter.sum_by(beliefs[packing.object], packing.subject, count)
        change = self.entity_head(batch) + self.to_labels(attended + context.g) + 0.2 * others @ self.together
        entities = batch.entity_scores(before.entities + strength * change)
        labels = entities.argmax(1)
        own = self.to_predicates(objects) + 0.2 * self.prior(labels[packing.subject], labels[packing.object])
        predicates = log_probabilities(self.predicates_given(batch, labels) + strength * own)
        return Scores(entities, predicates, attention=attention)

    def learning_rate_factors(self):
        return {"layer.": 0.5}

    def diagnostics(self):
        return {"context": self.together}


class ClassWeighted(CrossEntropy):
    def __init__(self, counts: ClassCounts, *, entity_weight: float, no_relation_weight: float, power: float):
        super().__init__(counts, entity_weight=entity_weight, no_relation_weight=no_relation_weight)
        relations = counts.predicates[1:].clamp(min=1)
        self.predicate_weights[1:] = (relations.median() / relations) ** power


class Plain(Loss):
    def __init__(self, counts: ClassCounts, *, pair_weight: float):
        super().__init__(counts)
        self.pair_weight = pair_weight

    def __call__(self, scores: Scores, targets: Targets):
        boxes = nn.functional.nll_loss(scores.entities, targets.labels, ignore_index=-1, reduction="sum")
        return {"boxes": boxes, "pairs": -self.pair_weight * (targets.predicates * scores.predicates).sum()}
