name: dinov2_small
architecture: transformers
source: facebook/dinov2-small  # a hub id or a folder
revision: main
size: 448
width: null  # by default all of the checkpoint's channels
train: false
keep_aspect: false  # pad each image, in place of stretching it
