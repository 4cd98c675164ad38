# @package _global_
# sgp reproduce experiment=vrd: PredCls on VRD's annotations, without pixels.
defaults:
  - override /data: vrd
  - override /backbone: none

trainer:
  epochs: 8

rows: [baseline trainer.epochs=20, frequency, lu, imp, graph_rcnn, motifs, transformer, vctree, penet, gpi_plus]
report: false
