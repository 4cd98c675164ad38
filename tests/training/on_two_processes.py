"""What each of two processes does under torchrun. All cases share one launch, since starting takes longest."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from sgp.models.backbones.backbone import Backbone
from sgp.training.step import Step
from sgp.training.validation import Validation
from tests.commands import SMALL, sgp
from tests.quick_hydra import remember_configs
from tests.training.interruptions import before_call

# The batches of 17 images are 8, 8 and 1, so one process also gets none.
COMMON = ["data.store=../store.h5", "data.cache=cache", "logger=none"]
TRAIN = ["train", *COMMON, *SMALL, "trainer.epochs=2", "trainer.batch_size=8", "model.dropout=0"]
BASELINE = [*TRAIN, "model=baseline", "model.feature_dropout=0"]
VIT = [*BASELINE, "backbone=dinov2_small", "backbone.source=../vit", "backbone.size=56", "trainer.precision=fp32"]
JOINT = ["backbone=tiny", "backbone.size=32", "backbone.train=true", "detector.source=auto", "detector.max_boxes=4"]
COMMANDS = [
    [*BASELINE, "backbone=tiny", "run_dir=baseline"],
    [*TRAIN, "baseline=baseline", "trainer.learning_rate=0.001"],
    ["eval", *COMMON, "trainer.batch_size=2", "report=false", "export=true", "compare=baseline"],
    [*VIT, "trainer.cache_gb=0", "run_dir=uncached"],
    [*VIT, "trainer.extraction_batch=32", "run_dir=one_extracts"],
    [*BASELINE, *JOINT, "run_dir=joint"],
]
AUGMENTED = [*TRAIN, "model=baseline", "model.dropout=0.3", "backbone=tiny", "backbone.size=32"]
AUGMENTED += ["augment=default", "trainer.workers=1", "trainer.batch_size=4", *JOINT[-2:]]
AUGMENTED += ["detector.model=dense_detector", "pyramid=context", "pyramid.width=8", "pooler=layout", "pooler.width=8"]
RANK = int(os.environ.get("RANK", 0))


def terminate(_):
    """As torchrun does it: to this process and its loader's workers, which torchrun has made a group of their own."""
    assert os.getpgrp() == os.getpid()
    os.killpg(os.getpid(), signal.SIGTERM)


def wait_for_torchrun(_):
    """The test signals torchrun when it sees both files."""
    received, handler = [], signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *each: received.append(handler(*each)))
    Path(f"waiting-{RANK}").touch()
    while not received:
        time.sleep(0.01)


def stopped(name, owner, method, call, action):
    with pytest.MonkeyPatch.context() as patch:
        before_call(patch, owner, method, call, action)
        outcome = sgp(*AUGMENTED, f"run_dir={name}", check=False)
    log = Path(name, "metrics.jsonl").read_text()
    return {"status": outcome.status, "said": outcome.err, "validations": log.count('"val/loss"')}


def main():
    time.sleep(1.1 * RANK)  # a new run is named after the time
    found = {"passes": {}}
    for command in COMMANDS:
        with pytest.MonkeyPatch.context() as patch:
            before_call(patch, Backbone, "forward", 1, lambda _, name=command[-1]: found["passes"].update({name: True}))
            sgp(*command)
    sgp(*AUGMENTED, "run_dir=unbroken")
    found["step"] = stopped("step", Step, "__call__", 2, terminate if RANK else id)
    found["validation"] = stopped("validation", Validation, "_of_tasks", 2, terminate)
    for name in ("step", "validation"):
        sgp("train", f"run_dir={name}", "resume=true", "data.cache=cache", "trainer.workers=0")
    found["torchrun"] = stopped("torchrun", Step, "__call__", 2, wait_for_torchrun)
    Path(f"found-{RANK}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    remember_configs()
    main()
