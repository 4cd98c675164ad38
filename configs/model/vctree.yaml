# @package _global_
# Tang et al. (2019). The published width is 512.
model:
  name: vctree
  _target_: sgp.models.relations.vctree.VCTree
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias

trainer: {epochs: 20, batch_size: 16, learning_rate: 2.0e-3, weight_decay: 0.1, patience: 10}  # the baseline's
loss: {no_relation_weight: 0.5}
words: {use: true}
