# @package _global_
# The table of `make demo`: the baseline and GPI on generated scenes, with the detector of `demo_detector`.
defaults:
  - override /data: shapes
  - override /backbone: tiny

rows: [gpi_linguistic]
metrics: [R@20, mR@20]

detector:
  threshold: 0.25
  max_boxes: 8
  relabel: true  # the detector cannot tell a sun from a lemon, and GPI can

trainer:
  epochs: 8
  detected_boxes: 0
