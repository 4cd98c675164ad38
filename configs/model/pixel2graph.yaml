# @package _global_
# It trains from the pixels, with a detector of its own.
defaults:
  - override /backbone: resnet18
  - override /pyramid: context

model:
  name: pixel2graph
  _target_: sgp.models.relations.pixel2graph.Pixel2Graph
  width: 64
  depth: 2  # of the hourglass
  slots: 6  # relations that can share a midpoint
  embedding_width: 8
  margin: 3  # between two boxes' embeddings

backbone:
  train: true

detector:
  source: auto
  model: slot_detector
  threshold: 0.25
  relabel: true

trainer:
  epochs: by_size(12, 8)
  batch_size: by_size(1, 16)
  learning_rate: 2.0e-3
  backbone_learning_rate: 5.0e-4
  weight_decay: 0.05
  grad_clip: 200
