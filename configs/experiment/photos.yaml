# @package _global_
# The model of `sgp photos`. It reads labels and boxes only, so it trains on annotations without their images.
defaults:
  - override /backbone: none
  - override /model: baseline
  - override /logger: none

trainer:
  epochs: 8
  batch_size: 32
  learning_rate: 3.0e-3
