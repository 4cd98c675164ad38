# The keys of `sgp reproduce`. An experiment file can set them.
rows: [frequency, crf, topics, lu, imp, graph_rcnn, motifs, transformer, vctree, penet,
  gpi_no_attention, gpi_neighbor_attention, gpi_linguistic, gpi_plus]  # and the baseline
reference: null  # the row that differences are against, by its name; by default the baseline
seeds: [0]
split: test
report: true
metrics: null  # the table's columns; by default [R@50, mR@50], and on VG150 those of the paper's Table 1 with mR
task: null  # one task or a list; by default each that a run was trained for
debias: 0  # one value or a list; each run has a row for each
