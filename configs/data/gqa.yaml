# GQA's scene graphs: train_sceneGraphs.json and val_sceneGraphs.json, with or without the images.
_target_: sgp.data.readers.gqa.read
store: data/gqa.h5
root: null
labels: null  # keep only this many of the commonest; papers keep 200
predicates: null  # likewise; papers keep 100
