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
labels: null  # in place of the run's, with no training: a list, or store for the store's
predicates: null  # the same
split: test
run_dir: null  # for the output; by default the run's own directory, or a folder in it for other than plain test metrics
compare: null  # another run, or an evaluation's directory: gives the difference with its paired interval
debias: 0  # from 0 to 1: trades R for mR, by dividing each predicate's probability by its frequency to this power
tde: false  # rank predicates by their total direct effect (Tang et al., 2020); debias usually does better
min_score: null  # the final graph's threshold for edges; by default the run's own, or 0 for a prediction file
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
        sgp eval predictions=FILE.jsonl task=sgcls data.store=FILE.h5 run_dir=OUT

        checkpoint=RUN       a run directory; RUN/last.pt scores its latest weights, not its best
        predictions=FILE     any model's graphs, in place of a run; it needs task= and data.store=
        task=TASK            predcls, sgcls or sgdet; by default each that the run was trained for
        split=test           or val, on which to choose settings
        data.store=FILE.h5   by default the run's own
        boxes=FILE           for sgdet: your own boxes, in place of the detector's
        detector.source=RUN  for sgdet: another detector; also detector.max_boxes and detector.overlap
        input.frame=FRAME    what a file's boxes are measured in; also input.names and input.drop_unknown
        labels=store         give the run the store's words, or a list of yours; also predicates=
        compare=RUN          add the difference from another run, with its paired interval
        debias=0.5           trade R for mR, from 0 to 1; tde=true is another way
        min_score=0.5        the final graph's threshold for edges, in place of the run's own
        export=true          also write the predictions
        report=false         leave out report.html
        run_dir=DIR          for the output; by default the run's directory

      Add `--cfg job` to a command to see every key and its value.
