# @package _global_
# Nothing is learned by gradient: phi is counted, and its strength is chosen on val.
model:
  name: crf
  _target_: sgp.models.relations.crf.CRF
  iterations: 20  # of mean field
  smoothing: 5  # pairs added to the counted and to the expected co-occurrences
