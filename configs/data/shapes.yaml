# Generated scenes; `seed` picks them.
_target_: sgp.data.readers.shapes.read
store: data/shapes.h5
train: 1200  # images
val: 200
test: 300  # or a share, such as 0.2, which is taken from train
