"""Wrote `3c22fb4/`, which is never rewritten. Only the code of commit 3c22fb4 may run it:

    OMP_NUM_THREADS=1 PYTHONPATH=CHECKOUT_OF_3c22fb4:tests/released/program python tests/released/write.py

It works in /tmp/sgp, so that the kept files name no other folder.
"""

import json
import os
import shutil
import signal
from itertools import count
from pathlib import Path
from unittest import mock

from observed import losses_of, scores_of

import sgp as package
from sgp.data.store import Store
from sgp.training.step import Step
from tests.commands import sgp

HERE, WORK = Path(__file__).resolve().parent, Path("/tmp/sgp")
TINY = "backbone=tiny backbone.width=16"
NARROW = "model.width=16 model.label_width=8 model.dropout=0 model.feature_dropout=0"
NARROWER = "model.width=8 model.label_width=4 model.context_width=4"
FIT = "trainer.batch_size=4 trainer.learning_rate=0.01 trainer.patience=20"
GPI = f"baseline=baseline model.width=8 {FIT} trainer.epochs=12"
PLUS = f"model=gpi_plus baseline=baseline {NARROW} model.context_width=8 {FIT}"
OWN = f"--config-dir={HERE / 'program/configs'}"
RUNS = {
    "baseline": f"model=baseline {TINY} {NARROW} {FIT} trainer.learning_rate=0.004 trainer.epochs=12",
    "blind": f"model=baseline backbone=none {NARROW} {FIT} trainer.epochs=4",
    "frequency_alone": "model=frequency",
    "frequency": "model=frequency baseline=baseline",
    "crf": "model=crf baseline=baseline trainer.monitor=sgcls/entity_accuracy",
    "topics": "model=topics baseline=baseline trainer.monitor=sgcls/entity_accuracy",
    "gpi_no_attention": f"model=gpi_no_attention {GPI}",
    "gpi_neighbor_attention": f"model=gpi_neighbor_attention {GPI}",
    "gpi_linguistic": f"model=gpi_linguistic {GPI}",
    "gpi_plus": f"{PLUS} trainer.epochs=12",
    "own_neighbours": f"model=neighbours baseline=baseline trainer.epochs=6 {OWN}",
    "own_looks": f"model=looks backbone=tiny backbone.width=8 trainer.epochs=6 {OWN}",
}
STOPPED = "trainer.batch_size=8 trainer.epochs=2 trainer.log_every=1"
UNFINISHED = {
    "unfinished_baseline": f"model=baseline backbone=tiny backbone.width=8 {NARROW} {STOPPED}",
    "unfinished_gpi_plus": f"{PLUS} {NARROWER} words.file=words.txt {STOPPED}",
}


def train(name, options, check=True):
    return sgp("train", "data.store=shapes.h5", "logger=none", f"run_dir={name}", *options.split(), check=check)


def keep(name, value):
    Path("expected", f"{name}.json").write_text(json.dumps(value) + "\n")


def stopping_at(step):
    steps, learn = count(1), Step.__call__

    def counted(*arguments):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)
        return learn(*arguments)

    return mock.patch.object(Step, "__call__", counted)


print("Writing with", package.__file__)
WORK.mkdir()
os.chdir(WORK)
Path("expected").mkdir()
sizes = "data.train=48 data.val=12 data.test=16"
sgp("preprocess", "data=shapes", "data.store=shapes.h5", *sizes.split(), "report=false", "logger=none")
store = Store.open(Path("shapes.h5"))
names = sorted({word for name in store.vocabulary.labels + store.vocabulary.predicates[1:] for word in name.split()})
Path("words.txt").write_text("".join(f"{word} {n % 3 - 1} {n % 5 / 4} {n / 20}\n" for n, word in enumerate(names)))
inputs = {  # at most four boxes, so that a graph lists every triple
    graph.image_id: {
        "image": os.path.relpath(store.image_path(graph.file)),
        "boxes": graph.boxes[:4].tolist(),
        "labels": [store.vocabulary.labels[label] for label in graph.labels[:4]],
    }
    for graph in (store.split("test")[index] for index in range(3))
}
keep("inputs", inputs)

for name, options in RUNS.items():
    train(name, options)
    out = name if name == "baseline" else f"scratch/{name}"
    sgp("eval", f"checkpoint={name}", f"run_dir={out}", "imports=[own_models]", "report=false", "logger=none")
    figures = json.loads(Path(out, "metrics.json").read_text())
    tasks = [task for task in ("predcls", "sgcls") if task in figures]
    metrics = {task: {k: round(v, 4) for k, v in figures[task].items() if isinstance(v, float)} for task in tasks}
    scores = scores_of(package.load(name), WORK if "sgcls" in tasks else None, inputs)
    keep(name, {"metrics": metrics, "scores": scores})
    Path(name, "last.pt").unlink()

for name, options in UNFINISHED.items():
    with stopping_at(4):
        assert train(name, options, check=False).status == 128 + signal.SIGTERM
    resumed = Path(shutil.copytree(name, f"scratch/{name}"))
    sgp("train", f"run_dir={resumed}", "resume=true")
    keep(name, losses_of(resumed))

shutil.copytree(WORK, HERE / "3c22fb4", ignore=shutil.ignore_patterns("scratch", "*.cache", ".*", "runs", "words.txt"))
shutil.rmtree(WORK)
