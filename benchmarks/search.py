"""Time a search against parsing the file of graphs.

    python -m benchmarks.search [--graphs N]

The graphs are random, with 4 to 11 boxes, a relation for every ordered pair, and names whose frequencies fall as
1 / rank. Times are CPU seconds. A search is timed whole: opening the index, matching, and reading the best 20 lines.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import msgspec
import numpy as np

import sgp
from sgp.apps.search.index import GraphIndex
from sgp.graph_json import decode

LABELS = ["person", "shirt", "table", "bike", "helmet", *(f"label{i}" for i in range(145))]
PREDICATES = ["on", "wear", "has", "ride", *(f"predicate{i}" for i in range(46))]
HARMONIC = np.cumsum(1 / np.arange(1, len(LABELS) + 1))
QUERIES = ["person ride bike", "person ride bike, person wear helmet", "* on table", "person * *", "person on *, bike"]


def write_graphs(path: Path, count: int) -> None:
    random = np.random.default_rng(0)

    def draw(names: list[str], size: int) -> list[tuple[str, float]]:
        chosen = HARMONIC.searchsorted(random.random(size) * HARMONIC[len(names) - 1]).tolist()
        return list(zip(map(names.__getitem__, chosen), random.random(size).round(7).tolist(), strict=True))

    with path.open("wb") as file:
        for index, boxes in enumerate(random.integers(4, 12, count).tolist()):
            entities = [{"box": [10.5, 20.5, 110.5, 220.5], "label": n, "score": s} for n, s in draw(LABELS, boxes)]
            pairs = zip(permutations(range(boxes), 2), draw(PREDICATES, boxes * (boxes - 1)), strict=True)
            relations = [{"subject": s, "object": o, "predicate": n, "score": p} for (s, o), (n, p) in pairs]
            line = {"file": f"{index}.jpg", "entities": entities, "relations": relations}
            file.write(msgspec.json.encode(line) + b"\n")


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def parse(path: Path, loads: Callable[[str], object]) -> None:
    with path.open() as file:
        for line in file:
            loads(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as folder:
        write_graphs(path := Path(folder, "graphs.jsonl"), parser.parse_args().graphs)
        times = {
            "json.loads": seconds(lambda: parse(path, json.loads)),
            "msgspec": seconds(lambda: parse(path, decode)),
        }
        times["indexing"] = seconds(lambda: GraphIndex.open(path))
        sgp.search(path, "person")  # the imports
        for query in QUERIES:
            times[query] = seconds(lambda query=query: sgp.search(path, query))
        command = [sys.executable, "-m", "sgp", "search", f"graphs={path}", f"query={QUERIES[1]}"]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        times["the command, with Python's start"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        print(", ".join(f"{file.name}: {file.stat().st_size / 1e6:.0f} MB" for file in Path(folder).iterdir()))
    for name, spent in times.items():
        print(f"{name:<40}{spent:8.2f} s{spent / times['json.loads']:8.1%} of json.loads")


if __name__ == "__main__":
    main()
