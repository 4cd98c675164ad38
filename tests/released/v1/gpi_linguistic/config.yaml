logger:
  name: none
  project: sgp
  entity: null
seed: 0
imports: []
data:
  store: /example/shapes.h5
  images: null
  cache: null
trainer:
  device: auto
  precision: auto
  workers: null
  extraction_batch: null
  epochs: 2
  batch_size: 2
  learning_rate: 0.02
  backbone_learning_rate: 1.0e-05
  weight_decay: 0
  average: 0
  monitor: recall
  patience: 5
  log_every: 50
  save_minutes: 10
  fixed_shapes: false
  cuda_graphs: false
  compile: false
run_dir: gpi_linguistic
baseline: baseline
resume: false
init_from: null
loss:
  entity_weight: 4
  no_relation_weight: 0.1
words:
  use: true
  file: null
  encoder: sentence-transformers/all-MiniLM-L6-v2
backbone:
  name: tiny
  architecture: tiny
  size: 96
  width: 8
  train: true
model:
  name: gpi_linguistic
  _target_: sgp.models.gpi.SceneGraphPredictor
  attention: feature
  width: 4
  layers: 3
  steps: 2
  dropout: 0.1
