# @package _global_
# How the baseline trains, and every other model that reads a backbone's features.
trainer:
  epochs: by_size(20, 20)
  batch_size: by_size(16, 16)
  learning_rate: 2.0e-3
  weight_decay: 0.1
  patience: by_size(10, 10)

loss:
  no_relation_weight: 0.5  # ranks better without the graph constraint than the paper's tenth
