"""Time the evaluator against the plain protocol, and a prediction file against parsing its JSON.

    python -m benchmarks.evaluator [--images N]

The data is random, in the shape of VG150's test split, with one image of 150 boxes. Times are CPU seconds on one
thread, so that other work on the machine does not tilt a ratio, and making up the data is not timed.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from benchmarks import plain_protocol
from sgp.batch import Batch, Packing, Scores
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.predictions import exported, ranked, read_predictions
from sgp.evaluation.ranking import rank
from sgp.evaluation.recalls import intervals
from sgp.graph import UNKNOWN, Graphs, Ints, SceneGraph, Task, Vocabulary, starts

VG150_TEST_IMAGES, BATCH = 26_446, 64
VOCABULARY = Vocabulary.of((f"label{i}" for i in range(150)), (f"predicate{i}" for i in range(50)))


def measure(images: int = VG150_TEST_IMAGES) -> dict[str, Any]:
    """SGCls from a model's log-probabilities to every metric, three ways. They must agree."""
    random = np.random.default_rng(0)
    truth, train = _truth(random, images), _truth(random, images)
    seconds: Counter[str] = Counter()

    @contextmanager
    def timed(name: str, sign: int = 1) -> Iterator[None]:
        start = time.process_time()
        yield
        seconds[name] += sign * (time.process_time() - start)  # type: ignore[assignment]

    fast, from_file = Evaluator(truth, Task.SGCLS, train), Evaluator(truth, Task.SGCLS, train)

    def rankings() -> Iterator[Any]:
        for indices, batch, scores in _outputs(truth, "evaluator"):
            with timed("evaluator"):
                ranking = rank(batch, scores)
                fast.add(indices, ranking)
            yield indices, ranking

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "sgcls.jsonl"
        for _ in exported(rankings(), truth, path):
            pass
        with timed("evaluator"):
            result = fast.result()
        with timed("intervals"):
            intervals(result.of(Recall).recalls(), seed=0)
        with timed("json"), path.open(encoding="utf-8") as file:
            for line in file:
                json.loads(line)
        with timed("file"):
            for indices, ranking in ranked(read_predictions(path, truth, Task.SGCLS)):
                from_file.add(indices, ranking)
            file_metrics = from_file.result().metrics
        file_size = path.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def graphs() -> Iterator[SceneGraph]:
        outputs = _outputs(truth, "plain protocol")
        while True:
            with timed("plain", sign=-1):
                output = next(outputs, None)
            if output is None:
                return
            indices, batch, scores = output
            counts = truth.box_counts[indices]
            boxes, entities = (np.split(rows.numpy(), starts(counts)[1:-1]) for rows in (batch.boxes, scores.entities))
            predicates = np.split(scores.predicates.numpy(), starts(counts * (counts - 1))[1:-1])
            for columns in zip(boxes, entities, predicates, strict=True):
                yield plain_protocol.decode(VOCABULARY, *columns)

    with timed("plain"):
        expected = plain_protocol.evaluate(truth, graphs(), Task.SGCLS, train)
    if file_metrics != result.metrics or any(abs(result.metrics[key] - expected[key]) > 1e-6 for key in expected):
        raise AssertionError(f"the three disagree: {result.metrics}, {file_metrics}, {expected}")
    return {
        "images": images,
        "pairs": int((truth.box_counts * (truth.box_counts - 1)).sum()),
        "relations": len(truth.relations),
        "R@50": result.metrics["R@50"],
        "cpu_seconds": dict(seconds),
        "plain_over_evaluator": seconds["plain"] / seconds["evaluator"],
        "file_over_json": seconds["file"] / seconds["json"],
        "file_mb": file_size / 1e6,
        "peak_memory_gb": peak / 1e9,  # of the whole process, before the plain protocol runs
    }


def _truth(random: np.random.Generator, images: int) -> Graphs:
    """About 12 boxes and 7 relations an image, with a few labels and predicates much commoner than the rest."""
    counts = 2 + random.negative_binomial(6, 0.38, images)
    counts[images // 2] = 150
    relation_counts = 1 + random.poisson(counts / 2)
    owner_count = counts.repeat(relation_counts)
    subject = random.integers(owner_count)
    object = (subject + random.integers(1, owner_count)) % owner_count
    corners = random.uniform(0, 300, (counts.sum(), 2))

    def skewed(choices: int, size: int) -> Ints:
        weights = 1 / np.arange(1, choices + 1)
        return random.choice(choices, size, p=weights / weights.sum())

    return Graphs(
        VOCABULARY,
        image_ids=[str(image) for image in range(images)],
        files=[""] * images,
        sizes=np.full((images, 2), 600),
        box_starts=starts(counts),
        boxes=np.hstack([corners, corners + random.uniform(20, 300, corners.shape)]).astype(np.float32),
        labels=skewed(150, counts.sum()),
        relation_starts=starts(relation_counts),
        relations=np.column_stack([subject, object, 1 + skewed(50, len(subject))]),
    )


def _outputs(truth: Graphs, title: str) -> Iterator[tuple[Ints, Batch, Scores]]:
    """A model that is often right, the same at each call."""
    generator = torch.Generator().manual_seed(0)
    for first in tqdm(range(0, len(truth), BATCH), title, unit="batch", leave=False):
        images = np.arange(first, min(first + BATCH, len(truth)))
        packing = Packing.of(truth.box_counts[images])
        rows = slice(truth.box_starts[first], truth.box_starts[images[-1] + 1])
        boxes, labels = torch.from_numpy(truth.boxes[rows]), torch.from_numpy(truth.labels[rows])
        entities = torch.randn(len(boxes), 150, generator=generator)
        entities[torch.arange(len(labels)), labels] += 3.5
        predicates = torch.randn(len(packing.subject), 51, generator=generator) - 2 * torch.arange(1, 52).log()
        batch = Batch(packing, boxes, torch.full((len(boxes), 2), 600.0), torch.full_like(labels, UNKNOWN))
        yield images, batch, Scores(entities.log_softmax(1), predicates.log_softmax(1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=VG150_TEST_IMAGES)
    torch.set_num_threads(1)
    print(json.dumps(measure(parser.parse_args().images), indent=2))
