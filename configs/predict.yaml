defaults:
  - common
  - detector
  - input
  - _self_

checkpoint: null  # a run directory, or a Hugging Face repository as OWNER/NAME; by default the newest finished run
images: null  # an image, a video, a folder with its subfolders, a camera's number, or a stream's URL
boxes: null  # the graph format, COCO, YOLO text or a Label Studio export; by default the detector finds boxes
image_size: null  # [WIDTH,HEIGHT] in place of images=, for a run with backbone=none that is given boxes=
labels: null  # your own, such as [worker,forklift], for a run with backbone=none
predicates: null  # your own, such as [wearing,driving]; each must be near one of the run's
run_dir: null  # for the output; by default a new folder in runs/
resume: false  # go on in a run_dir that has graphs already, with the inputs that are new or changed
min_score: null  # weaker relations are left out; by default the final graph has the run's threshold, and graphs.jsonl none
frame_step: null  # a video gets a graph for every Nth frame: by default 30, and 1 if it is live or tracked
track: false  # give each object of a video an id, smooth its graphs over time, and write events.csv
stall_seconds: 10  # a camera or a stream that sends nothing for this long has failed
debias: 0  # from 0 to 1: favours rare predicates, by dividing each one's probability by its frequency to this power
tde: false  # rank predicates by their total direct effect (Tang et al., 2020); debias usually does better
drawings: null  # jpg, png, svg, pdf or none; by default jpg, and none for a camera or a stream
top: 60  # the most relations in a drawing and in the gallery
format: []  # the final graphs as csv, dot, graphml or coco too
masks: none  # a mask for each box: mrf (quick and rough), sam (Segment Anything), or none
label_studio: false  # also write the graphs as Label Studio's pre-annotations, with a labelling setup
label_studio_url: null  # the address of the images' folder there; by default /data/local-files/?d=FOLDER

backbone:
  source: null  # a folder with a copy of the run's pretrained backbone, for a machine without a network

hydra:
  help:
    template: |
      sgp predict [key=value ...]: make scene graphs for your own images and videos.

        sgp predict checkpoint=RUN images=FILE_OR_DIR run_dir=OUT           with a detector's boxes
        sgp predict checkpoint=RUN images=DIR boxes=FILE.jsonl run_dir=OUT  with your own boxes

      It writes each image's final graph to final.jsonl, a drawing of it, and index.html to browse them.
      graphs.jsonl has every pair.
      If you have no run, use `sgp photos images=DIR`, which needs none.

        checkpoint=RUN  a run directory, or a Hugging Face repository; by default the newest finished run
        min_score=0.2   leave out relations with a lower score, in place of the run's own threshold
        labels=[a,b]    your own words, with no training; also predicates=[a,b]
        format=[csv]    the final graphs in other formats too: csv, dot, graphml, coco
        frame_step=30   in a video, take every Nth frame
        track=true      lasting ids and events.csv, for a video, a camera (images=0) or a URL; also stall_seconds
        drawings=none   much faster for many images; or jpg, png, svg, pdf
        masks=mrf       give each box a mask; masks=sam is better and slower
        resume=true     go on in a run_dir, with the inputs that are new or changed

        label_studio=true    also write drafts for Label Studio; label_studio_url says where it finds the images
        detector.source=RUN  another detector; also detector.max_boxes and detector.overlap
        debias=0.5           favour rare predicates, from 0 to 1; tde=true is another way

      Add `--cfg job` to a command to see every key and its value.
