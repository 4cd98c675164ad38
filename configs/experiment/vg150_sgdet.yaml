# @package _global_
# SGDet for the benchmark. No part has seen Visual Genome's labels but through the training split: a self-supervised
# backbone trains with a new detector and relations, as in experiment=small. It has not been run at full size.
defaults:
  - override /backbone: dinov2_base
  - override /pyramid: context
  - override /pooler: layout
  - override /model: baseline

backbone:
  train: true
  keep_aspect: true
  size: 588

pyramid:
  width: 256

pooler:
  width: 512

detector:
  source: auto
  model: dense_detector
  max_boxes: 80  # as in Tang's benchmark

trainer:
  epochs: 10
  learning_rate: 4.0e-4
  backbone_learning_rate: 2.0e-5
  weight_decay: 0.05
  grad_clip: 200
