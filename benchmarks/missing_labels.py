"""Hide one label of each image, and count how often it is among the first five suggestions.

    python -m benchmarks.missing_labels STORE [--split test]

Every box of the label is hidden. Images with one label only are left out. The models are fitted on the training split.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from sgp.apps.review.noisy_or import NoisyOr
from sgp.data.store import Store
from sgp.models.counts import label_counts

SUGGESTIONS = 5


def measure(store: Store, split: str) -> None:
    train, present = label_counts(store.split("train")).sign(), label_counts(store.split(split)).sign().toarray()
    present, random = present[present.sum(1) > 1], np.random.default_rng(0)
    hidden = (random.random(present.shape) * present).argmax(1)
    present[np.arange(len(present)), hidden] = 0
    together = (train.T @ train).toarray()
    scores = {
        "popularity": np.broadcast_to(train.sum(0), present.shape),
        "mean of P(label | each other label)": present @ (together / together.diagonal().clip(min=1)[:, None]),
        "noisy-OR": NoisyOr.fit(train).probabilities(csr_array(present)),
    }
    hits = {}
    for name, values in scores.items():
        suggested = np.argsort(np.where(present, np.inf, -values), axis=1, kind="stable")[:, :SUGGESTIONS]
        hits[name] = 100.0 * (suggested == hidden[:, None]).any(1)
    print(f"{len(present)} images")
    drawn = random.integers(len(present), size=(1000, len(present)))
    for name, found in hits.items():
        low, high = np.percentile((hits["noisy-OR"] - found)[drawn].mean(1), [2.5, 97.5])
        print(f"{name:<38}{found.mean():5.1f}%   noisy-OR minus this: [{low:+.1f}, {high:+.1f}]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    measure(Store.open(arguments.store), arguments.split)
