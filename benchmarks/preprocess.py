"""Time and peak memory of preprocessing at Visual Genome's size, and of learning word vectors.

    python -m benchmarks.preprocess [--fraction F] [--parts vg150 vg150_whole vg_raw words]

All input is generated, and generating it is not timed. Each figure is of one whole process, from start to exit. At
full size the temporary folder needs 2 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from scripts.make_standin import FIRST_ID, LABELS, PREDICATES, long_tail, make_standin, write_list
from sgp.data.readers.vg_reference import ROWS

PARTS = ("vg150", "vg150_whole", "vg_raw", "words")
OBJECTS_PER_IMAGE, RELATIONS_PER_IMAGE, PHRASES = 35, 21, 5_400_000
RARE_NAMES = 100_000  # besides VG150's own
LEAST_ROWS = 100  # a run of this size costs what starting up does
OWN_KEYS = {"vg150": ["data.download=false"], "vg_raw": ["data.download=false", "data.visual_genome=true"]}

# A process starts with its parent's peak memory as its own, so a small one stands between.
METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({
    "wall_seconds": time.perf_counter() - start,
    "cpu_seconds": used.ru_utime + used.ru_stime,
    "peak_memory_gb": used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
}))
"""
LEARN = "import sys, sgp.data.text.glove as g; g.learn(lambda: map(str.strip, open(sys.argv[1])), set(sys.argv[2:]))"

Measurements = dict[str, Any]
Writer = Callable[[Path, int], None]  # of so many images into a folder


def measure(fraction: float = 1.0, parts: Sequence[str] = PARTS) -> Measurements:
    rows = max(round(fraction * ROWS), 10 * LEAST_ROWS)
    results: Measurements = {}
    if "vg150" in parts:
        results["vg150"] = _scaling("vg150", make_standin, rows)
    if "vg150_whole" in parts:
        with prepared("vg150", _whole_standin, rows) as run:
            results["vg150_whole"] = run()
    if "vg_raw" in parts:
        results["vg_raw"] = _scaling("vg_raw", _raw_files, rows)
    if "words" in parts:
        results["words"] = _words(round(PHRASES * rows / ROWS))
    return results


def _scaling(source: str, write: Writer, rows: int) -> Measurements:
    """Other load changes even CPU time, so the small sizes are run over and over while the whole one runs.

    Starting up makes the tenth look slow and so the ratio good. The second ratio leaves it out, unless it is
    most of the tenth's time and the rest is lost in its noise.
    """
    with (
        prepared(source, write, LEAST_ROWS) as run_least,
        prepared(source, write, rows // 10) as run_tenth,
        prepared(source, write, rows) as run_whole,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(run_whole)
        pairs = [(run_least(), run_tenth())]
        while not running.done():
            pairs.append((run_least(), run_tenth()))
    least, tenth = ({key: fmean(run[key] for run in runs) for key in runs[0]} for runs in zip(*pairs, strict=True))
    whole = running.result()
    start, small, large = (run["cpu_seconds"] for run in (least, tenth, whole))
    return {
        "least": least,
        "tenth": tenth,
        "whole": whole,
        "whole_over_tenth": large / small,
        "whole_over_tenth_without_start": (large - start) / (small - start) if small > 2 * start else None,
    }


@contextmanager
def prepared(source: str, write: Writer, rows: int) -> Iterator[Callable[[], Measurements]]:
    """Generate the input, and give a function that measures one run on it."""

    def run() -> Measurements:
        keys = f"data={source}", f"data.root={root}", f"data.store={store}", "report=false", *OWN_KEYS.get(source, ())
        results = _metered("-m", "sgp", "preprocess", *keys)
        read = sum(path.stat().st_size for path in root.iterdir() if path.is_file())
        return {"images": rows, "input_mb": read / 1e6, "store_mb": store.stat().st_size / 1e6, **results}

    with tempfile.TemporaryDirectory() as scratch:
        root, store = Path(scratch, "source"), Path(scratch, "store.h5")
        write(root, rows)
        yield run


def _words(phrases: int) -> Measurements:
    """Phrases of 3 to 7 words, from a vocabulary long enough to fill GloVe's."""
    words, lengths = _names(LABELS, seed=0), np.random.default_rng(0).integers(3, 8, phrases)
    with tempfile.TemporaryDirectory() as scratch:
        with (path := Path(scratch, "captions.txt")).open("w") as file:
            file.writelines(" ".join(islice(words, length)) + "\n" for length in lengths.tolist())
        return {"phrases": phrases, **_metered("-c", LEARN, str(path), *LABELS)}


def _metered(*arguments: str) -> Measurements:
    return json.loads(subprocess.check_output([sys.executable, "-c", METER, *arguments]))


def _whole_standin(root: Path, rows: int) -> None:
    """Preprocessing reads only an image file's header, so the images of one size are links to one blank JPEG."""
    make_standin(root, rows, captions=True)
    for name in ("blank", "VG_100K", "VG_100K_2"):
        (root / name).mkdir()
    for image in json.loads((root / "image_data.json").read_text()):
        if not (blank := root / "blank" / f"{image['width']}x{image['height']}.jpg").exists():
            Image.new("RGB", (image["width"], image["height"])).save(blank)
        os.link(blank, root / image["url"].lstrip("/"))


def _raw_files(root: Path, rows: int) -> None:
    """The official v1.2 layout."""
    root.mkdir()
    ids = range(FIRST_ID, FIRST_ID + rows)
    write_list(root / "image_data.json", (json.dumps({"image_id": i, "width": 500, "height": 375}) for i in ids))
    predicates, random = _names(PREDICATES, seed=1, power=1.5), np.random.default_rng(1)

    def objects(things: list[tuple[str, str]]) -> Iterator[str]:
        return (f'{{"names": ["{name}"], {rest}}}' for name, rest in things)

    def relationships(things: list[tuple[str, str]]) -> Iterator[str]:
        ends = [f'{{"name": "{name}", {rest}}}' for name, rest in things]
        pairs = random.integers(
            len(ends), size=(random.poisson(len(ends) * RELATIONS_PER_IMAGE / OBJECTS_PER_IMAGE), 2)
        )
        for (subject, object_), name in zip(pairs.tolist(), predicates, strict=False):
            yield (
                f'{{"relationship_id": {FIRST_ID + subject}, "predicate": "{name}", "synsets": ["{name}.r.01"], '
                f'"subject": {ends[subject]}, "object": {ends[object_]}}}'
            )

    for items in (objects, relationships):
        key = items.__name__
        images = zip(tqdm(ids, key, delay=2, leave=False), _things(), strict=False)
        write_list(root / f"{key}.json", (f'{{"image_id": {i}, "{key}": [{", ".join(items(t))}]}}' for i, t in images))


def _things() -> Iterator[list[tuple[str, str]]]:
    """Image by image, each object's name and its other fields. Some boxes are small, and some are drawn twice."""
    names, random = _names(LABELS, seed=2), np.random.default_rng(2)
    while True:
        count = 2 + random.negative_binomial(3, 3 / (OBJECTS_PER_IMAGE + 1))
        boxes = random.integers((0, 0, 4, 4), (375, 250, 125, 125), (count, 4))
        boxes[count - count // 8 :] = boxes[: count // 8] + 1
        yield [
            (name, f'"object_id": {number}, "x": {x}, "y": {y}, "w": {w}, "h": {h}, "synsets": ["{name}.n.01"]')
            for number, ((x, y, w, h), name) in enumerate(zip(boxes.tolist(), names, strict=False), FIRST_ID)
        ]


def _names(common: Sequence[str], seed: int, power: float = 1.0) -> Iterator[str]:
    """Without end: mostly the common names, and a long tail of others."""
    names = np.array([*common, *(f"w{number}" for number in range(RARE_NAMES))], object)
    random, shares = np.random.default_rng(seed), long_tail(len(names), power)
    while True:
        yield from random.choice(names, 100_000, p=shares)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fraction", type=float, default=1.0, help="of Visual Genome's size")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
