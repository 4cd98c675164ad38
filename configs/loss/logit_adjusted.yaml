# The loss adds the predicates' log frequencies to the logits, and prediction does not.
defaults:
  - cross_entropy
  - _self_

_target_: sgp.models.losses.LogitAdjusted
tau: 0.5  # 0 is plain cross-entropy, and 1 removes the whole prior
