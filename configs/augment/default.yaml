# It changes no hue, which could make "red light" untrue.
name: default
_target_: sgp.data.transforms.Augment
zoom: 0.25  # an image shrinks by up to this share, or grows by up to half of it
light: 0.2  # brightness and contrast change by up to this share
flip: false  # mirror half of the images, but none with a predicate like "left of"; not for labels like "left turn"
