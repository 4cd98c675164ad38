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
  weight_decay: 0.01
  average: 0
  monitor: sgcls/R@50
  patience: 20
  log_every: 50
  save_minutes: 10
  fixed_shapes: false
  cuda_graphs: false
  compile: false
run_dir: own_neighbours
baseline: baseline
resume: false
init_from: null
loss:
  entity_weight: 4
  no_relation_weight: 0.3
words:
  use: false
  file: null
  encoder: sentence-transformers/all-MiniLM-L6-v2
backbone:
  name: tiny
  architecture: tiny
  size: 96
  width: 16
  train: true
model:
  name: neighbours
  _target_: own_models.Neighbours
  width: 8
  scale: 0.2
