# @package _global_
defaults:
  - /on_features

model:
  name: baseline
  _target_: sgp.models.relations.baseline.Baseline
  width: 256
  label_width: 64
  dropout: 0.4
  feature_dropout: 0.5
  prior_weight: 0.5  # of the log frequency prior, which is added to the predicate logits
  prior_smoothing: 200  # in pairs
