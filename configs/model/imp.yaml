# @package _global_
# Xu et al. (2017). The published width is 512.
defaults:
  - /on_features

model:
  name: imp
  _target_: sgp.models.relations.imp.IterativeMessagePassing
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias
  iterations: 3  # as in Tang's code; with fewer, no third box can affect a pair

words: {use: true}
