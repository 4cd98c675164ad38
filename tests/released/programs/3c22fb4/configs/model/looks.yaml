# @package _global_
model:
  name: looks
  _target_: own_models.Looks
  label_width: 4

imports: [own_models]

trainer:
  epochs: 1
  batch_size: 8
  learning_rate: 0.01
  average: 0.5
  log_every: 2

loss:
  entity_weight: 2
  no_relation_weight: 0.2
