"""What the writing scripts share. They work in /tmp/sgp, so that the kept files name no other folder."""

import json
import os
import signal
from itertools import count
from pathlib import Path
from unittest import mock

from observed import PROBABILITY

from sgp.data.store import Store
from sgp.training.step import Step
from tests.commands import sgp

HERE, WORK = Path(__file__).resolve().parent, Path("/tmp/sgp")


def begin(sizes, images):
    """Make the store and word vectors, and return the inputs whose scores are pinned."""
    WORK.mkdir()
    os.chdir(WORK)
    Path("expected").mkdir()
    sgp("preprocess", "data=shapes", "data.store=shapes.h5", *sizes.split(), "report=false", "logger=none")
    store = Store.open(Path("shapes.h5"))
    classes = store.vocabulary.labels + store.vocabulary.predicates[1:]
    names = sorted({word for name in classes for word in name.split()})
    Path("words.txt").write_text("".join(f"{word} {n % 3 - 1} {n % 5 / 4} {n / 20}\n" for n, word in enumerate(names)))
    inputs = {  # at most four boxes, so that a graph lists every triple
        graph.image_id: {
            "image": os.path.relpath(store.image_path(graph.file)),
            "boxes": graph.boxes[:4].tolist(),
            "labels": [store.vocabulary.labels[label] for label in graph.labels[:4]],
        }
        for graph in (store.split("test")[index] for index in range(images))
    }
    keep("inputs", inputs)
    return inputs


def train(name, options, check=True):
    return sgp("train", "data.store=shapes.h5", "logger=none", f"run_dir={name}", *options.split(), check=check)


def metrics_of(name, out, module):
    sgp("eval", f"checkpoint={name}", f"run_dir={out}", f"imports=[{module}]", "report=false", "logger=none")
    metrics = json.loads(Path(out, "metrics.json").read_text())
    tasks = [task for task in ("predcls", "sgcls", "sgdet") if task in metrics]
    return {task: {k: round(v, 4) for k, v in metrics[task].items() if isinstance(v, float)} for task in tasks}


def keep(name, value):
    Path("expected", f"{name}.json").write_text(json.dumps(value) + "\n")


def stopping_at(update):
    updates, learn = count(1), Step.__call__

    def counted(*arguments):
        if next(updates) == update:
            signal.raise_signal(signal.SIGTERM)
        return learn(*arguments)

    return mock.patch.object(Step, "__call__", counted)


def gap(one, other, key):
    """The largest difference between two runs' "relations" or "label_scores", on the given boxes."""
    cases = [(one[case][key], other[case][key]) for case in one.keys() & other.keys() if "boxes" not in one[case]]
    return max(abs(a[at] - b[at]) for a, b in cases for at in (a if key == "relations" else range(len(a))))


def check_differs(name, one, other, keys=("relations", "label_scores")):
    """The tests' tolerance must not let one set of scores pass for the other."""
    for key in keys:
        assert gap(one, other, key) > 25 * PROBABILITY, f"{name}: its {key} differ by {gap(one, other, key):.3f} only"
