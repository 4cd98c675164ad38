# COCO files with relations: SPLIT/_annotations.coco.json (Maelic's layout), or SPLIT.json and rel.json (RelTR's).
_target_: sgp.data.readers.coco.read
store: data/coco.h5
root: null
upright: null  # whether boxes were drawn after EXIF rotation; by default true, but false for RelTR's layout
box_format: xywh  # what `bbox` holds: xywh (COCO's), xyxy or cxcywh, in pixels
relation_ends: null  # ids or positions (from 0) of annotations; by default ids, but positions for RelTR's layout
annotations:  # files under other names than the layouts'
  train: null
  val: null
  test: null
