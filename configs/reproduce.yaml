defaults:
  - table
  - train
  - _self_
  - override /model: baseline  # its loss weights are those of every row

hydra:
  help:
    template: |
      sgp reproduce [key=value ...]: train and score every model, into one table. What is finished is skipped.

        sgp reproduce                                           on VG150
        sgp reproduce data.store=FILE.h5 backbone=dinov2_small seeds=[0,1,2]

      rows=[...]    files in configs/experiment, beside the baseline: ${rows}
      seeds=[...]   each has one baseline, which its rows share: ${seeds}
      split=...     the split that is scored: ${split}
      report=false  leaves out the report.html of each row's first seed
      run_dir=DIR   by default runs/reproduce/STORE-BACKBONE

      Any other key of `sgp train` goes to every row that has it.
