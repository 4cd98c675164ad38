defaults:
  - common
  - detector
  - input
  - _self_

checkpoint: null  # a run directory; by default the newest finished run
images: null  # a picture, or a folder with its subfolders; a run with backbone=none needs none
boxes: null  # the graph format, COCO or Ultralytics results, or YOLO text; by default the detector finds boxes
run_dir: null  # for the output; by default a new folder in runs/
resume: false  # go on in a run_dir that has graphs already, with the pictures that have none
debias: 0  # from 0 to 1: favours rare predicates, by dividing each one's probability by its frequency to this power
drawings: jpg  # jpg, png, svg, pdf or none
top: 12  # relations in a drawing and on the page; graphs.jsonl has every pair
label_studio: false  # also write the graphs as Label Studio's pre-annotations, with a labelling setup
label_studio_url: null  # the address of the images' folder there; by default /data/local-files/?d=FOLDER

hydra:
  help:
    template: |
      sgp predict [key=value ...]: make scene graphs for your own photographs.

        sgp predict checkpoint=RUN images=FILE_OR_DIR run_dir=OUT           with a pretrained detector's boxes
        sgp predict checkpoint=RUN images=DIR boxes=FILE.jsonl run_dir=OUT  with your own

      It writes graphs.jsonl, a drawing of each graph, and index.html to browse them.

      Keys and their values:
      $CONFIG
