# @package _global_
# A small network that learns to see any kind of image. Backbone, detector and relations train together.
defaults:
  - override /backbone: timm
  - override /pyramid: context
  - override /pooler: layout
  - override /model: baseline

backbone:
  train: true
  strides: [8, 16]
  keep_aspect: true
  size: auto
  aspect: auto

detector:
  source: auto
  model: dense_detector
  threshold: 0.25
  relabel: true

pooler:
  close_up: true

model:
  label_width: 128
  dropout: 0.1
  feature_dropout: 0

trainer:
  epochs: by_size(11, 8)
  patience: by_size(11, 8)
  batch_size: by_size(1, 16)
  given_labels: by_size(0.1, 0.5)
  learning_rate: 1.0e-3
  backbone_learning_rate: 2.0e-3  # this ResNet's weights are unusually large; another backbone.source gets 1.0e-4
  weight_decay: 0.05
  grad_clip: 200
