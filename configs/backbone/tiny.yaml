name: tiny
architecture: tiny
size: 96
width: 64
train: true
keep_aspect: false  # pad each image, in place of stretching it
