# @package _global_
# Zellers et al. (2018). The published width is 512.
defaults:
  - /on_features

model:
  name: motifs
  _target_: sgp.models.relations.motifs.NeuralMotifs
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias
  order: left_to_right  # or size, confidence or given

words: {use: true}
