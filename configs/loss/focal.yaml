# Pairs that are already right count less.
defaults:
  - cross_entropy
  - _self_

_target_: sgp.models.losses.Focal
gamma: 2  # 0 is plain cross-entropy
