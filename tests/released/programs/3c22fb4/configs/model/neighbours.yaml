# @package _global_
model:
  name: neighbours
  _target_: own_models.Neighbours
  width: 8
  scale: 0.2

imports: [own_models]

trainer:
  epochs: 1
  batch_size: 8
  learning_rate: 0.01
  weight_decay: 0.01
  patience: 20
  monitor: sgcls/R@50

loss:
  no_relation_weight: 0.3
