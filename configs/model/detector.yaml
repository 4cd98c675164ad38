# @package _global_
model:
  name: detector
  _target_: sgp.models.detectors.token_detector.TokenDetector
  width: 128  # of the layers that start from nothing; backbone=owlvit has none
  layers: 3  # dilated convolutions over the feature map
  matches: 3  # tokens that learn each true box; non-maximum suppression later keeps one

trainer:
  epochs: by_size(5, 5)
  batch_size: 8
  learning_rate: 1.0e-3  # a tenth of it for pretrained heads
  weight_decay: 1.0e-4
  grad_clip: 10
  monitor: sgdet/mAP50
