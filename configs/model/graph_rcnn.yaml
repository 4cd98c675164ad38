# @package _global_
# Yang et al. (2018). The published width is 512.
defaults:
  - /on_features

model:
  name: graph_rcnn
  _target_: sgp.models.relations.graph_rcnn.GraphRCNN
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias
  layers: 2  # of the attentional GCN
  proposals: 128  # pairs kept in each image

words: {use: true}
