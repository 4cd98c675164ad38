name: dinov2_small
architecture: transformers
source: facebook/dinov2-small  # a hub id or a folder
revision: main
size: 448
width: 384
train: false
