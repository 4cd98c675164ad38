# The keys of `sgp reproduce`. An experiment file can set them.
rows: [frequency, crf, topics, gpi_no_attention, gpi_neighbor_attention, gpi_linguistic, gpi_plus]  # and the baseline
seeds: [0]
split: test
report: true
