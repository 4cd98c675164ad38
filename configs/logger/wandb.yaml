name: wandb  # offline, without a prompt, when nobody is logged in
project: ${oc.env:WANDB_PROJECT,sgp}
entity: null
images: false  # also send drawings of your images
weights: false  # also send the best checkpoint
