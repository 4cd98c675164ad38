# @package _global_
defaults:
  - gpi_no_attention

model:
  name: gpi_linguistic
  attention: feature  # a weight for each neighbour and feature, as in the authors' code

words:
  use: true
