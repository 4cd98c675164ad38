# @package _global_
# sgp reproduce experiment=shapes: which models can use label context.
defaults:
  - override /data: shapes
  - override /backbone: tiny

backbone:
  train: false  # random convolutions tell these shapes apart, and their features can be cached

trainer: {epochs: 8, batch_size: 16, learning_rate: 2.0e-3, weight_decay: 0.1}

rows: [crf, topics, lu, imp, graph_rcnn, motifs, transformer, vctree, penet,
  gpi_no_attention model.width=128, gpi_neighbor_attention model.width=128, gpi_linguistic model.width=128, gpi_plus]
task: sgcls
report: false
