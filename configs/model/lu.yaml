# @package _global_
# Lu et al. (2016)
defaults:
  - /on_features

model:
  name: lu
  _target_: sgp.models.relations.lu.LanguagePriors
  width: 64  # of the projected features and word vectors
  language: true  # false leaves the visual module alone

words: {use: true}
