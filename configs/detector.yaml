# Where boxes come from when none are given.
detector:
  # A run that has a detector, or the hub id or folder of a pretrained one. In training, "auto" trains one first.
  # By default, evaluation and prediction take the run's own, or else OWL-ViT prompted with the run's labels.
  source: null
  revision: null  # a branch, tag or commit on the hub
  # For the next four, null is what the run was trained with if the detector is its own, and else the default.
  max_boxes: null  # a fifth more than 99% of the training images have, and at least 30
  threshold: null  # the lowest score of a box that is kept: 0, or 0.8 for a closed-set detector such as DETR
  overlap: null  # of two boxes of one label with a higher IoU than 0.5, only the better one is kept
  relabel: null  # false; true lets the run label the boxes anew, with whatever context it has
  size: 480  # the shorter side that a closed-set detector sees; null is its own (800 for DETR)
