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
  epochs: 10
  batch_size: 20
  learning_rate: 0.0001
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
run_dir: frequency_alone
baseline: null
resume: false
init_from: null
loss:
  entity_weight: 4
  no_relation_weight: 0.1
words:
  use: false
  file: null
  encoder: sentence-transformers/all-MiniLM-L6-v2
backbone:
  name: dinov2_base
  architecture: dinov2
  source: facebook/dinov2-base
  revision: main
  size: 448
  width: 768
  train: false
model:
  name: frequency
  _target_: sgp.models.frequency.Frequency
