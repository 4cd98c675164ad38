name: dinov2_base
architecture: transformers
source: facebook/dinov2-base  # a hub id or a folder
revision: main
size: 448
width: 768
train: false
