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

      rows=[...]    models or experiments to train, beside the baseline: ${rows}
                    a row can have keys of its own: 'rows=["baseline loss=focal"]'
                    a name, and several values of a key: 'rows=["Wide: motifs model.width=256,512"]'
                    or paths: a run, a prediction file or an evaluation's directory, such as ./mine
      reference=ROW the row that differences are against; by default the baseline
      seeds=[...]   each has one baseline, which its rows share: ${seeds}
      split=...     the split that is scored: ${split}
      metrics=[...] the table's columns, such as [R@20,mR@20,AP]; by default R@50 and mR@50
      task=...      one task or a list; by default each that a run was trained for
      debias=...    one value or a list; each run has a row for each
      report=false  leaves out the report.html of each row's first seed
      run_dir=DIR   by default runs/reproduce/STORE-BACKBONE, with -EXPERIMENT if one is named

      Any other key of `sgp train --help` goes to every row that has it.
