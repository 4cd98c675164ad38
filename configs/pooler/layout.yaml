# Grids over each box and each pair, which keep their inner layout. It has weights, and trains with the relation model.
name: layout
_target_: sgp.models.layout_pooler.LayoutPooler
width: 128
close_up: false  # a small network also reads each box in the pixels, so the feature maps are not cached
pairs_per_box: 8  # a cheap score chooses this many pairs for each box of an image, and only they are looked at
