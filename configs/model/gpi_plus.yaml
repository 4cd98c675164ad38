# @package _global_
# The baseline's sizes, loss and schedule, with context and word vectors.
defaults:
  - baseline

model:
  name: gpi_plus
  _target_: sgp.models.gpi_plus.GPIPlus
  context_width: 64  # of its GPI layers; 0 leaves them out
  layout: true  # a further relation head, which reads labels and boxes but no features
  layout_rate: 1  # its share of the learning rate; lower it after pre-training

trainer:
  patience: 20  # its own heads start from random weights, and pass the baseline late

words:
  use: true
