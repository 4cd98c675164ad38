# @package _global_
model:
  name: second_opinion
  _target_: lab_models.SecondOpinion
  width: 8

imports: [lab_models]

trainer:
  learning_rate: 0.01
