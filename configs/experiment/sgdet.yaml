# @package _global_
# Scene graphs from an image alone, for a few hundred training images: a detector from OWL-ViT, then relations on its boxes.
defaults:
  - override /backbone: owlvit
  - override /model: baseline

detector:
  source: auto

trainer:
  epochs: 10
