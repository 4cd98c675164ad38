# Rare predicates count more.
defaults:
  - cross_entropy
  - _self_

_target_: sgp.models.losses.Reweighted
power: 0.5  # of the inverse count; 0 is plain cross-entropy, and 1 gives every predicate the same total weight
