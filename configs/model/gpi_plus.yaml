# @package _global_
# The baseline's sizes, loss and schedule, with context and word vectors.
defaults:
  - baseline

model:
  name: gpi_plus
  _target_: sgp.models.relations.gpi_plus.GPIPlus
  context_width: 64  # of its GPI layers; 0 leaves them out
  layout: false  # a further relation head on labels and boxes alone, which can be pre-trained without images
  layout_rate: 1  # its share of the learning rate; lower it after pre-training

trainer:
  patience: by_size(20, 20)  # its own heads start from random weights, and pass the baseline late

words:
  use: true
