# @package _global_
# sgp reproduce experiment=paper: Pixel2Graph and the GPI rows of Herzig et al.'s Table 1, with the paper's loss for every row.
# Their sizes and their optimiser are the defaults at this size.
# The paper's VGG-16 was trained as a detector; this one is ImageNet's.
defaults:
  - override /data: vg150
  - override /backbone: vgg16

trainer:
  sized_for: 57723  # VG150's training images, whatever the store

loss:
  entity_weight: 4
  no_relation_weight: 0.1

rows: [pixel2graph, gpi_no_attention, gpi_neighbor_attention, gpi_linguistic]
