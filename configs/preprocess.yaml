defaults:
  - common
  - _self_
  - data: vg150

data:
  test: null  # a share, such as 0.2: cut a test split where the source has none
  force: false  # go on even if most boxes must be clipped or most relations dropped

report: true  # write NAME.report.html beside the store

hydra:
  help:
    template: |
      sgp preprocess [key=value ...]: turn a data set into a store.

        sgp preprocess                                          download Visual Genome, write data/vg150.h5
        sgp preprocess data=coco data.root=DIR data.store=FILE.h5
        sgp preprocess data=label_studio data.root=EXPORT.json data.images=DIR data.test=0.2

      Choices:
      $APP_CONFIG_GROUPS
      Keys and their values:
      $CONFIG
