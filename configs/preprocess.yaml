defaults:
  - common
  - _self_
  - data: vg150

data:
  test: null  # a share, such as 0.2: cut a test split where the source has none
  limit: null  # at most this many images in each split, to try a pipeline
  splits_from: null  # an earlier store, whose images keep their splits; by default, one in the folder of data.store
  published: null  # whether the source's splits stay as they are, copies and all; by default, for a benchmark's format
  force: false  # go on even if most boxes must be clipped or most relations dropped

report: true  # write NAME.report.html beside the store

hydra:
  help:
    template: |
      sgp preprocess data=FORMAT [key=value ...]: turn a data set into a store, the one file that training reads.

        sgp preprocess                                          download Visual Genome, write data/vg150.h5
        sgp preprocess data=coco data.root=DIR data.store=FILE.h5
        sgp preprocess data=label_studio data.root=EXPORT.json data.images=DIR data.test=0.2

        data=FORMAT         label_studio, coco, gqa, psg, open_images, vrd, vg150, vg_raw; or shapes, which is generated
        data.root=PATH      the annotations: a folder, or for label_studio its JSON export
        data.images=DIR     the images, if they are not in data.root
        data.store=FILE.h5  where to write; by default data/FORMAT.h5
        data.test=0.2       cut this share of the images for test, if the data has no test split
        data.limit=N        keep at most N images in each split, to try a pipeline
        data.predicate=NAME for label_studio: that of the arrows which have none
        data.box_format=F   for coco and vg150, if the boxes are not in their usual form: xywh or xyxy
        data.force=true     go on even if most boxes must be clipped, or most relations dropped
        seed=0              for the splits that are cut at random
        report=false        leave out NAME.report.html, which shows samples of the data

      Add `--cfg job` to a command to see every key and its value.
