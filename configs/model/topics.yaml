# @package _global_
# Fitted by EM; the strength is chosen on val.
model:
  name: topics
  _target_: sgp.models.relations.topics.Topics
  method: lda  # or plsa, which has no prior on an image's topics
  topics: 6
  alpha: 0.3  # LDA's pseudo-count for each topic in an image
  smoothing: 0.1  # and both methods' for each label in a topic
  iterations: 100
