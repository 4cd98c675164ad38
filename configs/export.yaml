defaults:
  - common
  - detector
  - _self_

checkpoint: null  # a run directory, or a Hugging Face repository as OWNER/NAME
run_dir: null  # for model.onnx; by default a new folder in runs/
int8: false  # quantise the costly layers, on the images of the run's store or of data.store, and log its F1 on val
debias: 0  # from 0 to 1: favours rare predicates, as in `sgp predict`
tde: false  # rank predicates by their total direct effect, as in `sgp predict`

backbone:
  source: null  # a folder with a copy of the run's pretrained backbone, for a machine without a network

hydra:
  help:
    template: |
      sgp export checkpoint=RUN run_dir=OUT: write OUT/model.onnx, from pixels to boxes, labels and relations.

      The run needs a detector of its own, as experiment=sgdet gives it. Otherwise name one in detector.source=.
      The detector's settings, such as detector.max_boxes=20, are fixed in the file.
      int8=true makes it smaller. It reads the run's store, or data.store, and logs the F1 on val.

      Inputs:    image_size [2], the image's width and height (int64)
                 pixels [H, W, 3], the RGB image resized onto the canvas by Pillow's bilinear filter (uint8)
      Outputs:   boxes [N, 4], labels [N], label_scores [N]
                 relations [T, 3] (subject, object, predicate), relation_scores [T], triple_scores [T], best first
      Metadata:  labels, predicates and preprocessing (with the canvas), each as JSON

      Add `--cfg job` to a command to see every key and its value.
