"""The stages before a model: pixels, feature maps, pooled features, a baseline's scores.

A batch may enter at any stage, depending on what is cached. The result is the same, since each frozen stage rounds its
output to the caches' half precision.
"""

from dataclasses import replace

from sgp.batch import LOG_ZERO, Batch, Features, Scores, as_cached
from sgp.models.base import Model
from sgp.models.detectors.token_detector import Detector


def predict(model: Model, batch: Batch) -> Scores:
    """The model's scores, with a detector's confidence in each box multiplied into its label's probability."""
    return with_box_scores(batch, model(complete(model, batch)))


def with_box_scores(batch: Batch, scores: Scores) -> Scores:
    if batch.box_scores is None:
        return scores
    return replace(scores, entities=scores.entities + batch.box_scores.log().clamp(min=3 * LOG_ZERO)[:, None])


def complete(model: Model, batch: Batch) -> Batch:
    """The batch with every input of `model` that it lacks."""
    if batch.features is None and model.backbone is not None and (batch.maps is not None or batch.pixels is not None):
        batch = replace(batch, maps=model.backbone.maps_of(batch))
        if not isinstance(model, Detector):
            batch = replace(batch, features=pooled_features(model, batch))
    if batch.label_logits is None and batch.features is not None and (detector := feature_detector(model)):
        batch = replace(batch, label_logits=detector.label_logits(batch.features.boxes))
    if batch.baseline is None and model.baseline is not None:
        batch = replace(batch, baseline=baseline_scores(model.baseline, batch))
    return batch


def feature_detector(model: Model) -> Detector | None:
    """The detector whose tokens are the model's box features, if the two share a backbone."""
    on_features = model.baseline or model
    return on_features.own_detector if on_features.shares_backbone else None


def pooled_features(model: Model, batch: Batch) -> Features:
    """From `batch.maps`."""
    assert model.backbone is not None
    features = model.backbone(batch)
    if detector := feature_detector(model):
        features = replace(features, boxes=as_cached(detector.box_tokens(batch)))
    return features


def baseline_scores(baseline: Model, batch: Batch) -> Scores:
    scores = baseline(complete(baseline, batch))
    return Scores(as_cached(scores.entities.clamp(min=LOG_ZERO)), as_cached(scores.predicates.clamp(min=LOG_ZERO)))
