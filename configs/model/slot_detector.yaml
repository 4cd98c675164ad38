# @package _global_
# The detector of model=pixel2graph.
model:
  name: slot_detector
  _target_: sgp.models.detectors.slot_detector.SlotDetector
  slots: 3  # boxes that can share a centre

trainer:
  learning_rate: 1.0e-3
  monitor: sgdet/mAP50
