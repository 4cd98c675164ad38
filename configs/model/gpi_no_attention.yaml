# @package _global_
# At VG150's size, these sizes and the optimiser in train.yaml are the paper's.
model:
  name: gpi_no_attention
  _target_: sgp.models.relations.gpi.SceneGraphPredictor
  attention: none
  width: by_size(128, 500)
  layers: 3  # hidden ones, in each rho
  steps: 2
  dropout: 0.1

trainer:
  epochs: by_size(28, 10)
  detected_boxes: by_size(64, 16)
  baseline_dropout: by_size(true, false)
