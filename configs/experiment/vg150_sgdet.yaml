# @package _global_
# SGDet for the benchmark. No part has seen Visual Genome's labels but through the training split: the detector starts
# from nothing, on a self-supervised backbone. It has not been run at full size.
defaults:
  - override /backbone: dinov2_base
  - override /model: baseline

detector:
  source: auto
  max_boxes: 80  # as in Tang's benchmark

trainer:
  epochs: 10
  detected_boxes: 24
