# Label Studio's JSON export, with boxes and relations.
_target_: sgp.data.readers.label_studio.read
store: data/label_studio.h5
root: null  # the export, a list of exports, or a folder that has no other JSON file
