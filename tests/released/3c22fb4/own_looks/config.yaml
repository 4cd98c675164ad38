logger:
  name: none
  project: sgp
  entity: null
seed: 0
imports:
- own_models
data:
  store: /tmp/sgp/shapes.h5
  images: null
  cache: null
trainer:
  device: auto
  precision: auto
  workers: null
  extraction_batch: null
  epochs: 6
  batch_size: 8
  learning_rate: 0.01
  backbone_learning_rate: 1.0e-05
  weight_decay: 0
  average: 0.5
  monitor: recall
  patience: 5
  log_every: 2
  save_minutes: 10
  fixed_shapes: false
  cuda_graphs: false
  compile: false
run_dir: own_looks
baseline: null
resume: false
init_from: null
loss:
  entity_weight: 2
  no_relation_weight: 0.2
words:
  use: false
  file: null
  encoder: sentence-transformers/all-MiniLM-L6-v2
backbone:
  name: tiny
  architecture: tiny
  size: 96
  width: 8
  train: true
model:
  name: looks
  _target_: own_models.Looks
  label_width: 4
