# The mean of the last feature map over each box, and over each pair's union box.
name: mean
_target_: sgp.models.poolers.MeanPooler
