# @package _global_
# A detector from nothing for the generated scenes. With one layer, a token sees its own shape and no other.
defaults:
  - override /data: shapes
  - override /backbone: tiny
  - override /augment: none  # generated scenes are plentiful
  - override /model: detector

model:
  width: 48
  layers: 1

trainer:
  epochs: 2
  learning_rate: 4.0e-3
