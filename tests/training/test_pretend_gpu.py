"""CUDA's code paths without a GPU: device errors, waits for the device, CUDA graphs and streamed caches."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.training.on_pretend_gpu import MODELS
from tests.training.subprocesses import ON_CPU, shared_folder

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="it needs a CUDA build of torch")
WITHOUT_WEIGHTS = ("crf", "frequency", "topics")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    with shared_folder(tmp_path_factory, "pretend-gpu") as folder:
        if not (folder / "found.json").exists():
            command = [sys.executable, "-m", "tests.training.on_pretend_gpu"]
            done = subprocess.run(command, cwd=folder, env=os.environ | ON_CPU, capture_output=True, text=True)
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


def test_every_stage_trains_together_from_pixels(found):
    assert found["joint"]["changed"] == ["backbone", "detector", "pooler", "pyramid", "relation_model"]
    assert found["joint"]["tasks"] == ["predcls", "sgcls", "sgdet"] and found["joint"]["waits"] == 0


def test_validation_sends_few_images_through_the_backbone_and_the_advice_names_that_key(found):
    assert max(found["joint"]["validation batches"]) == 2
    assert found["advice"] == "out of memory: lower trainer.extraction_batch"


def test_training_in_bf16_gets_the_same_features_with_and_without_a_cache(found):
    cached, uncached = found["features"]
    assert len(cached["boxes"]) == 3 and cached["boxes"] == uncached["boxes"] and cached["losses"] == uncached["losses"]
    assert [(each["bf16"], each["from pixels"]) for each in (cached, uncached)] == [(True, False), (True, True)]
