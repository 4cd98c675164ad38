defaults:
  - predict
  - _self_

model_dir: ~/.cache/sgp/photos  # for the downloads and the relation model, which is trained once

vrd:
  url: https://raw.githubusercontent.com/StanfordVL/ReferringRelationships/c479ec870763afb879cd98fb98da85e97e9b7a4d/data/VRD
  sha256:
    annotations_train: 2e7404157ffc2022fb7230baf2ffd453d5a4dc5875cd5adbc688002a7d401d6c
    annotations_test: f3dc50010f4d3149ccc79a568c89ad46a617c9cb2c7f773d7ac0aed163eaf9c9
    objects: 1c57d1730f9991ec8e11ee6dd42e05cb1497ced2126bb93feda91dd4fe627ef3
    predicates: b16fc9f3ec075d0deb72cbaf251fdb39b9bc200624b8e51122f1c6e1b886287a
    train_image_metadata: f41ad05096683338f05482046e1a74f001053a3e3bbff83214ef6bb456da5578
    test_image_metadata: 5559948643a3b6b5e81ddcca798075999ccefc2cd8c96fcb8443dd9d17977686

hydra:
  help:
    template: |
      sgp photos images=FILE_OR_DIR [key=value ...]: scene graphs for your photographs, with no data set of your own.

      The first call downloads VRD's annotations (5.5 MB) and OWL-ViT (0.6 GB), and trains a small relation model.
      The graphs use VRD's 100 labels and 70 predicates, or your own words:

        sgp photos images=DIR 'labels=[worker,forklift,helmet]' 'predicates=[wearing,driving]'

      run_dir=DIR     for the output; by default a new folder in runs/
      min_score=X     leave out the relations that score under X, such as 0.1
      model_dir=DIR   where the model is kept: ${model_dir}

      vrd.url=URL     another address for VRD's six files

      Every key of `sgp predict --help` works too.
