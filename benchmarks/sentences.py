"""Exact set match of the sentence parser on FACTUAL, with and without the CRF's transitions.

python -m benchmarks.sentences FOLDER    # with train.csv, dev.csv and test.csv of FACTUAL's random split
"""

import argparse
import time
from pathlib import Path

import numpy as np

from sgp.apps.search.factual import read_captions
from sgp.apps.search.parser import SentenceParser


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path)
    folder = arguments.parse_args().folder
    train = read_captions(folder / "train.csv")
    for name, transitions in (("CRF", True), ("no transitions", False)):
        start = time.process_time()
        parser = SentenceParser.fit(train, transitions=transitions)
        print(f"{name}: trained in {time.process_time() - start:.0f} CPU seconds")
        for split in ("dev", "test"):
            right = [
                parser.parse(each.text).triples() == each.triples for each in read_captions(folder / f"{split}.csv")
            ]
            print(f"  {split}: {100 * np.mean(right):.1f} +- {196 * np.std(right) / len(right) ** 0.5:.1f}")


if __name__ == "__main__":
    main()
