# Visual Relationship Detection (Lu et al.), with or without its images.
_target_: sgp.data.readers.vrd.read
store: data/vrd.h5
root: null
