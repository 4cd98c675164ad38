"""CUDA's code paths without a GPU: device errors, waits for the device, CUDA graphs and streamed caches."""

import json
import os
import subprocess
import sys

import pytest
import torch
from filelock import FileLock

from tests.commands import ROOT
from tests.training.on_pretend_gpu import MODELS

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="it needs a CUDA build of torch")
WITHOUT_WEIGHTS = ("crf", "frequency", "topics")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """From one subprocess, which the workers of pytest-xdist share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "pretend-gpu"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / ".lock"):
        if not (folder / "found.json").exists():
            environment = os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
            command = [sys.executable, "-m", "tests.training.on_pretend_gpu"]
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    return json.loads((folder / "found.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_evaluates_and_predicts_and_its_step_never_waits(found, name):
    seen = found[name]
    assert "error" not in seen, seen["error"]
    assert seen["tasks"] and seen["relations"]
    if name == "detector":
        assert seen["steps"] == 3 and seen["waits"] > 0  # for the matching, which also shows that waits are counted
    else:
        assert (seen["steps"], seen["replays"], seen["waits"]) == ((0, 0, 0) if name in WITHOUT_WEIGHTS else (2, 2, 0))


def test_cuda_graphs_and_streamed_caches_give_the_losses_of_eager_steps(found):
    streamed, eager, graphs = found["losses"].values()
    assert len(set(eager)) == 3 and streamed == eager and graphs == pytest.approx(eager, rel=1e-4)


def test_little_is_left_outside_the_graph_and_validation_seldom_waits(found):
    counts = found["counts"]
    assert counts["waits in a step"] == 0 and 0 < counts["waits in a validation batch"] <= 3
    assert counts["operations for a step outside its CUDA graph"] <= 48
