defaults:
  - common
  - detector
  - loss: cross_entropy
  - optimizer: adamw
  - pyramid: none
  - pooler: mean
  - augment: auto
  - _self_
  - data: vg150
  - backbone: dinov2_base
  - model: gpi_linguistic  # a model's file may change the values below
  - experiment: null

run_dir: null  # by default a new folder in runs/
baseline: null  # the run that a refiner, such as GPI, builds on; by default one is trained first
resume: false  # go on with the run in run_dir, or with the latest unfinished one in runs/
init_from: null  # a trained run to fine-tune; its vocabulary may differ

detector:
  model: detector  # the choice of `model` that detector.source=auto trains

# by_size(A, B) is A for up to 500 training images, B from 50,000 on, and in between on a logarithmic scale; true and
# false change places at 5,000. Under 500 images, epochs and patience also grow, up to four times. The log prints the
# values, and a plain one always wins.
trainer:
  sized_for: null  # apply by_size as if the store had this many training images
  epochs: by_size(20, 10)
  minutes: null  # the time that the whole command may take; the schedule is fitted to it
  batch_size: by_size(8, 20)  # images, over all processes
  learning_rate: by_size(2.0e-3, 1.0e-4)  # the peak: after a short warm-up it falls along a cosine
  stages: null  # those to train, such as [relation_model,refiner]; by default the new ones
  backbone_learning_rate: 1.0e-5  # for a pretrained backbone with backbone.train=true
  weight_decay: 0
  grad_clip: null  # the largest norm of a step's gradient
  max_pairs: 50000  # in one step of one process; past it, the most crowded images train on a sample of their boxes
  given_labels: 0.5  # the share of images that come with their labels, as in PredCls; the others teach the labels
  detected_boxes: 16  # of an image, in a step on a detector's boxes; 0 trains on annotated boxes only
  baseline_dropout: false  # a refiner trains on its baseline's scores with dropout on, and noise if its backbone was trained
  resample: 0  # draws images more often if they have a predicate with less than this share of all relations
  average: 0  # the decay of a running average of the weights, which is then what is validated and kept
  monitor: recall_and_ap  # picks the best checkpoint on val; or recall, loss, or one metric such as sgcls/R@50
  patience: by_size(20, 5)  # stop after this many epochs without a better checkpoint
  log_every: 50  # steps
  save_minutes: 10  # between checkpoints within an epoch
  fixed_shapes: false  # pad each batch to one of a few shapes; the next two imply it
  cuda_graphs: false  # replay each step as one CUDA graph; it needs one process on one GPU
  compile: false  # torch.compile the network with its loss

words:
  use: false  # give the model a word vector for each label and predicate
  file: null  # a GloVe text file; by default GloVe is learned from the store's captions
  encoder: sentence-transformers/all-MiniLM-L6-v2  # for a store without captions: a hub id or a folder

hydra:
  help:
    template: |
      sgp train [key=value ...]: train a relation model or a detector.

        sgp train                                               GPI Linguistic on VG150, and its baseline first
        sgp train data.store=FILE.h5 experiment=sgdet           a detector and relations, for graphs from an image alone
        sgp train data.store=FILE.h5 model=baseline backbone=dinov2_small run_dir=BASE
        sgp train data.store=FILE.h5 model=gpi_plus baseline=BASE run_dir=RUN

        data.store=FILE.h5    what `sgp preprocess` wrote
        run_dir=DIR           for the run; by default a new folder in runs/
        resume=true           go on with the run in run_dir
        init_from=RUN         fine-tune a trained run
        baseline=RUN          the run that GPI, crf or topics refines; by default one is trained first
        detector.source=RUN   train on this detector's boxes too, and carry it; auto trains one first
        trainer.minutes=N     end within about this time
        trainer.epochs=N      also trainer.batch_size, trainer.learning_rate, trainer.monitor, trainer.device and seed
        backbone.train=true   train the backbone too; also backbone.size, backbone.source and augment.flip
        model.width=N         each model has its own keys, such as model.steps, model.layout and model.layout_rate
        detector.model=NAME   the detector that auto trains; also detector.max_boxes and detector.overlap
        imports=[MODULE]      for classes of your own, whose config files --config-dir=DIR names
        trainer.compile=true  a fast path, as are trainer.cuda_graphs and trainer.fixed_shapes
        logger=none           without Weights & Biases, which otherwise logs offline until you log in

      Choices:
      $APP_CONFIG_GROUPS
      Add `--cfg job` to a command to see every key and its value.
