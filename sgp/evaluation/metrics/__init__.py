"""One file for each metric. `sgp.evaluation.evaluator.METRICS` lists them."""
