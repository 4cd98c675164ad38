name: timm
architecture: timm
source: resnet18.a1_in1k  # any name in timm.list_pretrained(), a hub id, or a folder
revision: main
size: null  # by default the size that the network was trained at; auto fits the store's small boxes
width: null  # by default all of its channels
train: false
keep_aspect: false  # pad each image, in place of stretching it
aspect: 1  # the canvas's width over its height; own is each image's, with about size x size pixels; or auto
strides: []  # of the maps to give, such as [8,16]; by default only the last
