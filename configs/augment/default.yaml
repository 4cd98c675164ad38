# It neither flips nor changes hues, which could make "left of" or "red light" untrue.
name: default
_target_: sgp.data.transforms.Augment
zoom: 0.25  # an image shrinks by up to this share, or grows by up to half of it
light: 0.2  # brightness and contrast change by up to this share
