# @package _global_
defaults:
  - gpi_no_attention

model:
  name: gpi_linguistic
  attention: feature  # a weight for each neighbour and feature, as in the authors' code
  centre_words: true  # subtract the mean word vector, which says nothing about a class

words:
  use: true
