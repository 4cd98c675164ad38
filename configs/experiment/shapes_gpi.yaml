# @package _global_
# sgp reproduce experiment=shapes_gpi: GPI Linguistic with the paper's sizes and optimiser, as in `make demo`.
defaults:
  - override /data: shapes
  - override /backbone: tiny

trainer:
  epochs: 8

rows: [gpi_linguistic, gpi_linguistic model.centre_words=false]
seeds: [0, 1, 2]
task: sgcls
report: false
