# @package _global_
# Yang et al. (2018). The published width is 512.
model:
  name: graph_rcnn
  _target_: sgp.models.relations.graph_rcnn.GraphRCNN
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias
  layers: 2  # of the attentional GCN
  proposals: 128  # pairs kept in each image

trainer: {epochs: 20, batch_size: 16, learning_rate: 2.0e-3, weight_decay: 0.1, patience: 10}  # the baseline's
loss: {no_relation_weight: 0.5}
words: {use: true}
