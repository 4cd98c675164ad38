# The benchmark: Xu et al.'s released files.
defaults:
  - _self_
  - /visual_genome@files

_target_: sgp.data.readers.vg150.read
store: data/vg150.h5
root: null  # a folder that has the files already; by default data/visual_genome
download: null  # whether to fetch what the folder lacks; by default only when `root` is not set
val: first  # first (as Neural Motifs and Tang) or random (as Herzig et al., from `seed`)
box_format: cxcywh_1024  # what boxes_1024 holds: Xu et al.'s centre and size on a 1024 scale, or xyxy or xywh in pixels
split_array: null  # the array of split codes; by default split_rel if the file has it, or else split

files:
  graphs:
    urls:
      - https://cvgl.stanford.edu/scene-graph/dataset/VG-SGG.h5
      - http://svl.stanford.edu/projects/scene-graph/dataset/VG-SGG.h5
    checksums: []
    size: 60_000_000
  dictionary:
    urls:
      - https://cvgl.stanford.edu/scene-graph/dataset/VG-SGG-dicts.json
      - http://svl.stanford.edu/projects/scene-graph/dataset/VG-SGG-dicts.json
      - https://raw.githubusercontent.com/KaihuaTang/Scene-Graph-Benchmark.pytorch/master/datasets/vg/VG-SGG-dicts-with-attri.json
    checksums: []
    size: 20_000
