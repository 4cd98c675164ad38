# @package _global_
# For a backbone that trains, with a pyramid.
model:
  name: dense_detector
  _target_: sgp.models.detectors.dense_detector.DenseDetector
  layers: 1  # convolutions on each map
  matches: 8  # cells that learn each true box

trainer:
  epochs: by_size(20, 10)
  batch_size: by_size(2, 16)
  learning_rate: 1.0e-3
  backbone_learning_rate: 1.0e-4
  weight_decay: 0.05
  monitor: sgdet/mAP50
