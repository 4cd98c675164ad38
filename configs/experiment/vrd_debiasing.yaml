# @package _global_
# sgp reproduce experiment=vrd_debiasing: the baseline on VRD's annotations, with each way to train for rare predicates.
defaults:
  - override /data: vrd
  - override /backbone: none

trainer:
  monitor: loss  # the best val recall would favour the checkpoint that is debiased least

rows:
  - baseline loss=logit_adjusted
  - baseline loss=reweighted
  - baseline loss=focal
  - baseline trainer.resample=0.01
metrics: [R@50, mR@50, head-mR@50, body-mR@50, tail-mR@50]
report: false
