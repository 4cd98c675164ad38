# @package _global_
# From Tang's Scene Graph Benchmark. The published width is 512.
defaults:
  - /on_features

model:
  name: transformer
  _target_: sgp.models.relations.transformer.Transformer
  width: 128
  label_width: 64
  dropout: 0.4
  prior_weight: 0.5  # of the frequency bias
  heads: 4
  object_layers: 2
  edge_layers: 1

words: {use: true}
