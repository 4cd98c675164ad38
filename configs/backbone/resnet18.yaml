# The first three stages, for training from pixels.
defaults:
  - timm

name: resnet18
strides: [8, 16]
keep_aspect: true
size: auto
aspect: auto
