# Label Studio's JSON export, with regions and relations.
_target_: sgp.data.readers.label_studio.read
store: data/label_studio.h5
root: null  # the export, a list of exports, or a folder that has no other JSON file; or a target storage
predicate: null  # of arrows that have none; by default "related to" if no arrow has one, and else they are dropped
