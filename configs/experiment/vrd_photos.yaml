# @package _global_
# sgp reproduce experiment=vrd_photos: every model on photographs, for the same number of epochs.
defaults:
  - override /backbone: dinov2_small

data:
  store: data/vrd-photos.h5

trainer:
  epochs: 10

seeds: [0, 1, 2]
report: false
