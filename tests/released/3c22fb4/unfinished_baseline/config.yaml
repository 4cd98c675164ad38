logger:
  name: none
  project: sgp
  entity: null
seed: 0
imports: []
data:
  store: /tmp/sgp/shapes.h5
  images: null
  cache: null
trainer:
  device: auto
  precision: auto
  workers: null
  extraction_batch: null
  epochs: 2
  batch_size: 8
  learning_rate: 0.002
  backbone_learning_rate: 1.0e-05
  weight_decay: 0.1
  average: 0
  monitor: recall
  patience: 10
  log_every: 1
  save_minutes: 10
  fixed_shapes: false
  cuda_graphs: false
  compile: false
run_dir: unfinished_baseline
baseline: null
resume: false
init_from: null
loss:
  entity_weight: 4
  no_relation_weight: 0.5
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
  name: baseline
  _target_: sgp.models.baseline.Baseline
  width: 16
  label_width: 8
  dropout: 0
  feature_dropout: 0
  prior_weight: 0.5
  prior_smoothing: 200
