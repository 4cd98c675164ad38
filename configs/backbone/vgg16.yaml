name: vgg16
architecture: vgg16
source: timm/vgg16.tv_in1k  # a hub id or a folder
revision: main
size: 592
width: 512
train: false
keep_aspect: false  # pad each image, in place of stretching it
