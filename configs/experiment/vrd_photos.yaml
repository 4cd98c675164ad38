# @package _global_
# sgp reproduce experiment=vrd_photos: every model on photographs, for the same number of epochs.
defaults:
  - override /backbone: dinov2_small

data:
  store: data/vrd-photos.h5

trainer:
  epochs: 10

rows: [frequency, crf, topics, lu, imp, graph_rcnn, motifs, transformer, vctree, penet,
  gpi_no_attention, gpi_neighbor_attention, gpi_linguistic, gpi_plus]
seeds: [0, 1, 2]
report: false
