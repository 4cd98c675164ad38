# @package _global_
model:
  name: frequency
  _target_: sgp.models.relations.frequency.Frequency
