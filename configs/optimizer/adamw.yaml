# Any other argument of the class can be added, as in +optimizer.betas=[0.9,0.98].
# The learning rate and the weight decay are under `trainer`.
_target_: torch.optim.AdamW
fused: true
