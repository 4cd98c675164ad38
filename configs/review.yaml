defaults:
  - common
  - detector  # for images=
  - backbone: null  # for unannotated objects; by default the run's, or else dinov2_small
  - _self_

checkpoint: null  # a run, to check the relations too
images: null  # a folder of unlabelled images, to rank by the run's doubt in place of reviewing a store
split: all  # all, train, val or test
top: 48  # findings of each check, or ranked images on the page
run_dir: null  # for review.html and review.csv; by default a new folder in runs/

discovery:  # of kinds of object among the regions that no box covers
  method: kmeans  # kmeans or plsa
  kinds: 80
  examples: 10  # regions shown of each kind
  images: 500  # the first of the store's; 0 turns discovery off

hydra:
  help:
    template: |
      sgp review data.store=FILE.h5 [key=value ...]: list what the annotations may lack or have wrong.
      sgp review checkpoint=RUN images=DIR: rank unlabelled images by the run's doubt, to label the first ones next.

        sgp review data.store=S run_dir=OUT                   missing labels, and kinds of unannotated object
        sgp review data.store=S checkpoint=RUN run_dir=OUT    doubtful and missing relations too

      It writes review.html and review.csv, and never changes the store.

        split=all              or train, val, test
        top=48                 findings of each check
        backbone=NAME          for unannotated objects: by default the run's, or else dinov2_small; none skips them
        discovery.images=500   images to look for them in
        discovery.kinds=80     kinds to group them into
