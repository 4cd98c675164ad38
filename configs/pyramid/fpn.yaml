# A feature pyramid over the maps that backbone.strides names.
name: fpn
_target_: sgp.models.pyramids.FeaturePyramid
width: 128
