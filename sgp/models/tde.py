"""The total direct effect (Tang et al., 2020): a pair's logits, minus those of a counterfactual without its objects.

    TDE = Y(x, z) - Y(blank x, z)

x is all that the box and pair encoders give, label embeddings included. The labels z still reach the frequency bias,
which therefore cancels.
"""

from dataclasses import replace

import torch

from sgp.batch import Batch, Scores, map_tensors
from sgp.models.base import Model
from sgp.models.inputs import complete
from sgp.models.losses import with_predicate_logits


def total_direct_effect(model: Model, batch: Batch, scores: Scores) -> Scores:
    """`scores` with the effect as the real predicates' logits. Labels and "no relation" keep their probabilities."""
    features = map_tensors(torch.zeros_like, batch.features)
    labels = scores.entities.argmax(1)
    blank = Batch(batch.packing, batch.boxes, batch.image_sizes, labels, features=features, blank=True)
    effect = scores.predicates[:, 1:] - model(complete(model, blank)).predicates[:, 1:]
    return replace(scores, predicates=with_predicate_logits(scores.predicates, effect))
