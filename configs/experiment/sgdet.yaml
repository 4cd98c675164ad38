# @package _global_
# Scene graphs from an image alone, for a few hundred training images of any kind. OWL-ViT is first tried on a few val
# images. If it knows such images, it stays frozen under a detector and relations, as below. If not, experiment=small
# trains a network from the pixels. Naming a backbone or a detector skips the trial.
defaults:
  - override /backbone: owlvit
  - override /model: baseline

detector:
  source: auto

trainer:
  epochs: 10
