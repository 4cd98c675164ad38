# A VG150-like rebuild from the official JSON, v1.2 or v1.4. The addresses below are those of v1.2.
defaults:
  - _self_
  - /visual_genome@files

_target_: sgp.data.readers.vg_raw.read
store: data/vg_raw.h5
root: null  # a folder that has the files already; by default data/visual_genome
download: null  # whether to fetch what the folder lacks; by default only the aliases when `root` is set
visual_genome: null  # whether Visual Genome's own rules apply; by default, if the files have its addresses or aliases
aliases: null  # the folder of the two alias files, if that is not `root`
labels: null  # keep this many of the most frequent, in place of VG150's or, for your own data, all
predicates: null  # likewise
val: first  # first or random

files:
  objects:
    urls:
      - https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset/objects_v1_2.json.zip
    checksums: []
    size: 450_000_000
  relationships:
    urls:
      - https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset/relationships_v1_2.json.zip
    checksums: []
    size: 750_000_000
  object_aliases:
    urls:
      - https://raw.githubusercontent.com/danfeiX/scene-graph-TF-release/master/data_tools/VG/object_alias.txt
    checksums:
      - sha256:0c8e059fc31eeebfd98231f5789892da8ae33bfa00434c70aee969dc6eaa853b
    size: 60_166
  predicate_aliases:
    urls:
      - https://raw.githubusercontent.com/danfeiX/scene-graph-TF-release/master/data_tools/VG/predicate_alias.txt
    checksums:
      - sha256:15f7f64802c95c5bf5b5690457566b1b19ee64eac7a94d8b8cbb3a4378f2ec7c
    size: 122_102
