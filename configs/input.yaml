# How to read another tool's file, given as boxes= or predictions=. docs/formats.md has the formats.
input:
  drop_unknown: false  # drop the labels and predicates that the vocabulary lacks, in place of refusing them
  frame: null  # what the boxes are measured in: pixels, fractions, or a resized image such as 600x1000; by default the format's
  # For COCO and Ultralytics results and YOLO text:
  names: null  # the class names: COCO annotations, a YOLO data.yaml, or a text file with one on each line
  first_id: null  # the id of the first class, where classes are only a list
  min_score: 0  # boxes that score less are left out
  max_boxes: 100  # of an image, the best; boxes without scores all stay
