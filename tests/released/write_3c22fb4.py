"""Wrote `3c22fb4/`, which is never rewritten. Only the code of commit 3c22fb4 may run it:

OMP_NUM_THREADS=1 PYTHONPATH=CHECKOUT_OF_3c22fb4:tests/released/programs/3c22fb4 python tests/released/write_3c22fb4.py
"""

import shutil
import signal
from pathlib import Path

from observed import losses_of, scores_of
from writing import HERE, WORK, begin, check_differs, keep, metrics_of, stopping_at, train

import sgp as package
from tests.commands import sgp

TINY = "backbone=tiny backbone.width=16"
NARROW = "model.width=16 model.label_width=8 model.dropout=0 model.feature_dropout=0"
NARROWER = "model.width=8 model.label_width=4 model.context_width=4"
FIT = "trainer.batch_size=4 trainer.learning_rate=0.01 trainer.patience=20"
GPI = f"baseline=baseline model.width=8 {FIT} trainer.epochs=12"
PLUS = f"model=gpi_plus baseline=baseline {NARROW} model.context_width=8 {FIT}"
OWN = f"--config-dir={HERE / 'programs/3c22fb4/configs'}"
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

print("Writing with", package.__file__)
inputs, scores = begin("data.train=48 data.val=12 data.test=16", images=3), {}

for name, options in RUNS.items():
    train(name, options)
    metrics = metrics_of(name, name if name == "baseline" else f"scratch/{name}", "own_models")
    scores[name] = scores_of(package.load(name), WORK, inputs, metrics)
    if "baseline=baseline" in options:
        keys = ["relations"] if name == "frequency" else ["relations", "label_scores"]  # it keeps the baseline's labels
        check_differs(name, scores[name], scores["baseline"], keys)
    keep(name, {"metrics": metrics, "scores": scores[name]})
    Path(name, "last.pt").unlink()

for name, options in UNFINISHED.items():
    with stopping_at(4):
        assert train(name, options, check=False).status == 128 + signal.SIGTERM
    resumed = Path(shutil.copytree(name, f"scratch/{name}"))
    sgp("train", f"run_dir={resumed}", "resume=true")
    keep(name, losses_of(resumed))

shutil.copytree(WORK, HERE / "3c22fb4", ignore=shutil.ignore_patterns("scratch", "*.cache", ".*", "runs", "words.txt"))
shutil.rmtree(WORK)
