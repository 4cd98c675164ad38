name: wandb  # offline, without a prompt, when nobody is logged in
project: ${oc.env:WANDB_PROJECT,sgp}
entity: null
group: null  # by default one for a run and its evaluations, or for all runs of one `sgp reproduce`
images: false  # also send drawings of your images
weights: false  # also send the best checkpoint
