"""Run directories, devices and processes, feature extraction, and a run on a split."""
