# @package _global_
# sgp reproduce experiment=shapes: which models can use label context.
defaults:
  - override /data: shapes
  - override /backbone: tiny

backbone:
  train: false  # random convolutions tell these shapes apart, and their features can be cached

trainer:
  epochs: 4

task: sgcls
report: false
