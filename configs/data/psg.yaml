# The Panoptic Scene Graph data set, by its boxes. This is not PSG's mask protocol.
_target_: sgp.data.readers.psg.read
store: data/psg.h5
root: null  # the folder of psg.json, or the file
