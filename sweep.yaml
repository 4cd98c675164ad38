# A W&B sweep over gpi_plus:  wandb sweep sweep.yaml, and then the `wandb agent` line that it prints.
# Change the store and the baseline under `command` to your own.
program: train.py
project: sgp
method: bayes
metric:
  name: best/val/recall_and_ap
  goal: maximize
parameters:
  trainer.learning_rate:
    distribution: log_uniform_values
    min: 0.0003
    max: 0.005
  model.dropout:
    values: [0.1, 0.3, 0.5]
  loss.no_relation_weight:
    values: [0.05, 0.1, 0.3]
command:
  - sgp
  - train
  - model=gpi_plus
  - data.store=data/vg150.h5
  - baseline=runs/baseline
  - ${args_no_hyphens}
