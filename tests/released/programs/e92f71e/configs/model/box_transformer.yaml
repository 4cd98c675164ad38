# @package _global_
model:
  name: box_transformer
  _target_: lab_models.BoxTransformer
  width: 8
  auxiliary_weight: 1.0

imports: [lab_models]

trainer:
  learning_rate: 0.01
  grad_clip: 20
