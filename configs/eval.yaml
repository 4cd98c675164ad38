defaults:
  - common
  - detector
  - input
  - data: null
  - _self_

checkpoint: null  # a run directory; by default the newest finished run
predictions: null  # or any model's graphs, in the graph format or Tang's custom_prediction.json; it needs `task` and `data.store`
task: null  # predcls, sgcls or sgdet; by default each one that the run was trained for
boxes: null  # for task=sgdet: in place of the detector's; the graph format, COCO results or YOLO text
split: test
run_dir: null  # for the output; by default the run's own directory, or a folder in it for other than plain test figures
compare: null  # another run, or an evaluation's directory: gives the difference with its paired interval
debias: 0  # from 0 to 1: trades R for mR, by dividing each predicate's probability by its frequency to this power
tde: false  # rank predicates by their total direct effect: what the image adds to what the labels alone suggest
export: false  # write the predictions as TASK.jsonl
report: true  # write report.html
examples:  # what the report draws
  images: []  # image ids, in place of random images
  predicate: null  # only the images and the relations that concern this predicate

backbone:
  source: null  # a folder with a copy of the run's pretrained backbone, for a machine that cannot reach it

trainer:
  batch_size: 64

hydra:
  help:
    template: |
      sgp eval [key=value ...]: score a run or a prediction file.

        sgp eval                                          the newest finished run, on its store's test split
        sgp eval checkpoint=RUN split=val compare=OTHER_RUN
        sgp eval checkpoint=RUN task=sgdet [boxes=FILE.jsonl]
        sgp eval predictions=FILE.jsonl task=sgcls data.store=FILE.h5 run_dir=OUT

      Keys and their values:
      $CONFIG
