# Open Images' visual relationships: a CSV file for each split, and the class descriptions.
_target_: sgp.data.readers.open_images.read
store: data/open_images.h5
root: null  # their folder, or one split's file
