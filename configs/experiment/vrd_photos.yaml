# @package _global_
# sgp reproduce experiment=vrd_photos: every model on photographs, with one optimiser and one loss.
defaults:
  - override /backbone: dinov2_small

data:
  store: data/vrd-photos.h5

trainer: {epochs: 20, batch_size: 16, learning_rate: 2.0e-3, weight_decay: 0.1}

# Each trained model has its best on val of three settings: these, 10 epochs, and a weight decay of 2.
rows:
  - frequency
  - crf
  - topics
  - lu
  - lu model.language=false
  - imp
  - graph_rcnn trainer.weight_decay=2
  - motifs trainer.weight_decay=2
  - transformer trainer.weight_decay=2
  - vctree trainer.weight_decay=2
  - penet
  - gpi_no_attention
  - gpi_neighbor_attention
  - gpi_linguistic
  - gpi_plus
seeds: [0, 1, 2]
metrics: [R@50, mR@50, ng-R@50]
report: false
