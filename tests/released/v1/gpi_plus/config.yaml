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
  weight_decay: 0.1
  average: 0.98
  monitor: recall
  patience: 20
  log_every: 50
  save_minutes: 10
  fixed_shapes: false
  cuda_graphs: false
  compile: false
run_dir: gpi_plus
baseline: baseline
resume: false
init_from: null
loss:
  entity_weight: 4
  no_relation_weight: 0.5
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
  name: gpi_plus
  _target_: sgp.models.gpi_plus.GPIPlus
  width: 4
  label_width: 4
  dropout: 0.4
  feature_dropout: 0.5
  prior_weight: 0.5
  prior_smoothing: 200
  context_width: 4
