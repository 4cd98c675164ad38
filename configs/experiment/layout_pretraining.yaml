# @package _global_
# sgp train experiment=layout_pretraining: gpi_plus's layout head, on VRD's annotations without pixels.
# Another run takes it with init_from=RUN model.layout=true model.layout_rate=0.
defaults:
  - override /data: vrd
  - override /backbone: none
  - override /model: gpi_plus

model:
  layout: true

trainer:
  epochs: 10
