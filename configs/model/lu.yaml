# @package _global_
# Lu et al. (2016)
model:
  name: lu
  _target_: sgp.models.relations.lu.LanguagePriors
  width: 64  # of the projected features and word vectors
  language: true  # false leaves the visual module alone

trainer: {epochs: 20, batch_size: 16, learning_rate: 2.0e-3, weight_decay: 0.1, patience: 10}  # the baseline's
loss: {no_relation_weight: 0.5}
words: {use: true}
