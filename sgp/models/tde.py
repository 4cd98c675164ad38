"""The total direct effect (Tang et al., 2020): a pair's logits, minus those that its labels alone would give."""

from dataclasses import replace

from sgp.batch import Batch, Features, Scores
from sgp.models.base import Model
from sgp.models.inputs import complete
from sgp.models.losses import with_predicate_logits

BLANK_BOX = (0.25, 0.25, 0.75, 0.75)  # as fractions of the image


def total_direct_effect(model: Model, batch: Batch, scores: Scores) -> Scores:
    """`scores` with the effect as the real predicates' logits. Labels and "no relation" keep their probabilities."""
    counterfactual = model(complete(model, blank(model, batch, scores))).predicates
    effect = scores.predicates[:, 1:] - counterfactual[:, 1:]
    return replace(scores, predicates=with_predicate_logits(scores.predicates, effect))


def blank(model: Model, batch: Batch, scores: Scores) -> Batch:
    """The counterfactual batch: the predicted labels are given, all features are zero, and all boxes are the same."""
    boxes, features = batch.image_sizes.repeat(1, 2) * batch.boxes.new_tensor(BLANK_BOX), None
    if model.backbone is not None:
        width = model.backbone.settings.width
        features = Features(boxes.new_zeros(len(boxes), width), boxes.new_zeros(len(batch.packing.subject), width))
    return Batch(batch.packing, boxes, batch.image_sizes, scores.entities.argmax(1), features=features)
