# @package _global_
# Tang et al. (2019). The published width is 512.
defaults:
  - /on_features

model:
  name: vctree
  _target_: sgp.models.relations.vctree.VCTree
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias

words: {use: true}
