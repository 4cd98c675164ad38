# It was trained as a detector on Visual Genome, so it has probably seen VG150's test images.
name: owlvit
architecture: owlvit
source: google/owlvit-base-patch32  # a hub id or a folder, of OWL-ViT or OWLv2
revision: main
size: null  # by default the size that the network was trained at: 768
width: null
train: false
keep_aspect: false  # pad each image, in place of stretching it
