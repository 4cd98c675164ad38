# @package _global_
# The paper's sizes. Its optimiser and loss are the defaults in train.yaml.
model:
  name: gpi_no_attention
  _target_: sgp.models.relations.gpi.SceneGraphPredictor
  attention: none
  width: 500
  layers: 3  # hidden ones, in each rho
  steps: 2
  dropout: 0.1
