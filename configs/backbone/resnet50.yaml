name: resnet50
architecture: transformers
source: microsoft/resnet-50  # a hub id or a folder
revision: main
size: 592
width: 1024  # half of its 2,048 channels, to cap the feature cache
train: false
keep_aspect: false  # pad each image, in place of stretching it
