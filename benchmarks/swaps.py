"""Swap the ends of 5% of a store's val and test relations, and count the swaps in the tenth that a run doubts most.

    python -m benchmarks.swaps STORE RUN

A relation from a box to itself is left out. The shares are means over 20 draws of the swaps. Swapping a symmetric
predicate such as "next to" makes no mistake, but counts as one here.
"""

import argparse
from pathlib import Path

import numpy as np

from sgp.api.config import compose
from sgp.apps.review.relation_checks import doubt, pair_probabilities
from sgp.batch import pair_position
from sgp.data.store import Store
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs

SWAPPED, CHECKED, DRAWS = 0.05, 0.1, 20
RANKINGS = {"least probable": lambda as_given, swapped: -as_given, "doubt": doubt}


def measure(store: Store, run: Run, splits: tuple[str, ...] = ("val", "test"), rankings: dict = RANKINGS) -> None:
    """A model never sees the relations, so one pass gives the probabilities for every draw of the swaps."""
    runtime = Runtime.configured(compose("review", [])["trainer"])
    net, found = runtime.place(run.load_network()), {}
    for split in splits:
        columns = []
        for image, p in pair_probabilities(SplitInputs(net, store, split, runtime)):
            graph = store.split(split)[image]
            s, o, predicate = graph.relations[graph.relations[:, 0] != graph.relations[:, 1]].T
            pairs = (pair_position(*ends, np.array(len(graph.boxes))) for ends in ((s, o), (o, s)))
            columns.append([p[pair, predicate] for pair in pairs])
        found[split] = np.hstack(columns)
    found[" and ".join(splits)] = np.hstack(list(found.values()))
    for split, p in found.items():
        count = p.shape[1]
        for name, ranking in rankings.items():
            random, shares = np.random.default_rng(0), []
            for _ in range(DRAWS):
                swapped = random.permutation(count) < SWAPPED * count
                doubted = np.argsort(-ranking(*np.where(swapped, p[::-1], p)), kind="stable")[: int(CHECKED * count)]
                shares.append(100 * swapped[doubted].sum() / swapped.sum())
            print(f"{split:<14}{count:>7} relations   {name:<16}{np.mean(shares):5.1f}% +- {np.std(shares):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("run", type=Path)
    arguments = parser.parse_args()
    measure(Store.open(arguments.store), Run.open(arguments.run))
