# What every command shares.
defaults:
  - logger: wandb
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

seed: 0
imports: []  # modules to import first, for a model or a loss that is defined outside sgp

data:
  store: null  # the file that `sgp preprocess` writes
  images: null  # where the images are now, if they have moved
  cache: null  # for features and probabilities; by default NAME.cache beside the store

trainer:
  device: auto  # auto, cpu, cuda, cuda:N or mps
  precision: auto  # fp32, bf16, or auto: bf16 on a GPU that has it, and for frozen backbones on a CPU that has it
  workers: null  # that decode or augment images; by default one a core, up to 16, but a quarter as many augment on a CPU
  extraction_batch: null  # images at once through a frozen backbone; by default 64 on a GPU, 2 on a CPU
  cache_gb: 4  # the most for each cache of a split, but for the features of annotated boxes; 0 caches nothing

# sgp keeps its own run directories and log, so Hydra writes nothing.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/multirun/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ${hydra.job.num}
