# @package _global_
# sgp reproduce experiment=shapes: which models can use label context.
defaults:
  - override /data: shapes
  - override /backbone: tiny

backbone:
  train: false  # random convolutions tell these shapes apart, and their features can be cached

trainer:
  epochs: 3

# Without the paper's GPI models, whose learning rate needs more epochs.
rows: [crf, topics, lu, imp, graph_rcnn, motifs, transformer, vctree, penet, gpi_plus]
task: sgcls
report: false
