# A feature pyramid whose coarsest level attends to the whole image.
name: context
_target_: sgp.models.pyramids.ContextPyramid
width: 64
layers: 2  # of attention
