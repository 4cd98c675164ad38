# @package _global_
model:
  name: baseline
  _target_: sgp.models.relations.baseline.Baseline
  width: 256
  label_width: 64
  dropout: 0.4
  feature_dropout: 0.5
  prior_weight: 0.5  # of the log frequency prior, which is added to the predicate logits
  prior_smoothing: 200  # in pairs

trainer:
  epochs: 20
  batch_size: 16
  learning_rate: 2.0e-3
  weight_decay: 0.1
  patience: 10

loss:
  no_relation_weight: 0.5  # ranks better without the graph constraint than the paper's tenth
