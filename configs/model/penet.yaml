# @package _global_
# Zheng et al. (2023). The published width is 2,048.
defaults:
  - /on_features

model:
  name: penet
  _target_: sgp.models.relations.penet.PENet
  width: 128
  label_width: 64
  dropout: 0.2
  prior_weight: 0.5  # of the frequency bias
  prototype_weight: 0.02  # of its three further losses; at the authors' 1, they swamp the cross-entropy here

words: {use: true}
