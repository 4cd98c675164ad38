"""One run trains a detector, a baseline and a refiner: what each key trains, and resuming in any of the three."""

import shutil
import signal
import sys
from pathlib import Path

import pytest

from sgp.data import cache
from sgp.runs.run import FILES, Run
from sgp.training.step import Step
from sgp.training.validation import Validation
from tests.commands import sgp
from tests.training.interruptions import before_call
from tests.training.run_files import assert_same_run, changed_stages, config_of, log_of, record_of, weights_of
from tests.training.stores import train
from tests.wandb_files import offline_runs

pytestmark = pytest.mark.usefixtures("short_default_parts")

COMMON = ["train", "data.store=few.h5", "logger=none", "model.width=8", "trainer.batch_size=6", "trainer.epochs=1"]
TINY = ["backbone=tiny", "backbone.size=32", "backbone.width=16"]
GPI = [*COMMON, "model=gpi_no_attention"]
DETECTING = ["detector.source=auto", "detector.max_boxes=4"]
# Each phase has two epochs of two steps. In the last two, a step has an update on annotated and on detected boxes.
THREE_PHASES = [*GPI, *TINY, *DETECTING, "backbone.train=false", "trainer.epochs=2", "trainer.log_every=1"]


@pytest.fixture
def trained(monkeypatch):
    """For each phase so far, the stages whose weights its steps have changed."""
    phases, begin = [], Step.__init__

    def noting(step, net, *arguments):
        phases.append((net, {name: weight.detach().clone() for name, weight in net.named_parameters()}, set()))
        begin(step, net, *arguments)

    def learning(step, *arguments, learn=Step.__call__):
        terms, (net, before, changed) = learn(step, *arguments), phases[-1]
        changed |= changed_stages(before, dict(net.named_parameters()))
        return terms

    monkeypatch.setattr(Step, "__init__", noting)
    monkeypatch.setattr(Step, "__call__", learning)
    return lambda: [changed for _, _, changed in phases]


@pytest.mark.parametrize(
    ("keys", "phases"),
    [
        (["baseline=run"], ["refiner"]),
        (["baseline=run", "backbone.train=true"], ["backbone relation_model refiner"]),
        ([*TINY, "backbone.train=true"], ["backbone relation_model", "backbone relation_model refiner"]),
        ([*TINY, "backbone.train=false"], ["relation_model", "refiner"]),
        ([*TINY, "model=detector", "backbone.train=true"], ["backbone detector"]),
        ([*TINY, *DETECTING, "model=baseline", "backbone.train=true"], ["backbone detector relation_model"]),
        ([*TINY, *DETECTING, "model=baseline", "backbone.train=false"], ["detector", "relation_model"]),
        (["baseline=run", "trainer.stages=[relation_model,refiner]"], ["relation_model refiner"]),
        (["baseline=run", "trainer.stages=[backbone]"], ["backbone"]),
        (["baseline=run", "trainer.stages=[refiner]", "backbone.train=true"], ["refiner"]),
        ([*TINY, "model=baseline", "trainer.stages=[relation_model]"], ["relation_model"]),
    ],
)
def test_the_keys_decide_what_is_trained_and_the_configuration_says_so(few, trained, keys, phases):
    sgp(*GPI, *keys, "run_dir=new")
    assert trained() == [set(phase.split()) for phase in phases]
    assert config_of(few / "new")["backbone"]["train"] == any("backbone" in phase for phase in phases)
    if "baseline=run" in keys:
        assert changed_stages(weights_of(few / "run", "best"), weights_of(few / "new")) == trained()[0] - {"refiner"}


def test_a_stage_that_the_network_lacks_is_refused(few):
    assert "names the detector" in train("trainer.stages=[detector]", "run_dir=new", check=False).error


def test_the_command_s_epochs_reach_the_detector_and_all_phases_share_one_wandb_run(few):
    sgp(*THREE_PHASES, "trainer.epochs=3", "logger=wandb", "run_dir=new")
    lines = log_of(few / "new")
    epochs = [
        [line["epoch"] for line in lines if f"{phase}val/loss" in line] for phase in ("detector/", "baseline/", "")
    ]
    assert epochs == [[0, 1, 2, 3], [0, 1, 2], [0, 1, 2, 3]]
    (logged,) = offline_runs(few / "new")
    assert logged.id == record_of(few / "new")["id"] and [*few.rglob("wandb")] == [few / "new/wandb"]
    assert [sent["_step"] for sent in logged.history] == [*range(len(lines))]
    assert all(line.items() <= sent.items() for line, sent in zip(lines, logged.history, strict=True))


@pytest.fixture(scope="module")
def _unbroken(tmp_path_factory):
    return tmp_path_factory.mktemp("phases") / "unbroken"


@pytest.fixture
def unbroken(few, _unbroken):
    """It leaves no cache, so that the next run has all of its phases to train."""
    if not _unbroken.exists():
        sgp(*THREE_PHASES, "data.cache=other", f"run_dir={_unbroken}")
    return _unbroken


def kill(_):
    sys.exit(137)


def terminate(_):
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    ("owner", "method", "call", "action", "phase"),
    [
        pytest.param(cache.Writer, "append", 2, kill, 0, id="the first extraction"),
        pytest.param(Step, "__call__", 3, terminate, 0, id="the detector"),
        pytest.param(Step, "__call__", 4, kill, 0, id="the detector, killed"),
        pytest.param(Run, "load", 1, kill, 0, id="after the detector"),
        pytest.param(cache.Writer, "append", 14, kill, 0, id="the baseline's extraction"),
        pytest.param(Validation, "at_best_setting", 4, terminate, 0, id="the baseline's first validation"),
        pytest.param(Step, "__call__", 9, terminate, 1, id="the baseline"),
        pytest.param(Run, "load", 2, kill, 1, id="after the baseline"),
        pytest.param(Validation, "at_best_setting", 8, terminate, 2, id="the refiner's validation"),
        pytest.param(Step, "__call__", 19, kill, 2, id="the refiner, killed"),
    ],
)
def test_a_run_that_stops_in_any_phase_resumes_exactly(few, unbroken, monkeypatch, owner, method, call, action, phase):
    with monkeypatch.context() as patch:
        before_call(patch, owner, method, call, action)
        stopped = sgp(*THREE_PHASES, "run_dir=new", check=False)
    assert stopped.status == (137 if action is kill else 143) and Run.open(few / "new").read("last")["phase"] == phase
    assert action is kill or stopped.err.endswith("To go on: sgp train resume=true run_dir=new\n")
    sgp("train", "run_dir=new", "resume=true")
    assert_same_run(few / "new", unbroken)
    assert sorted(file.name for file in (few / "new").glob("[!.]*")) == sorted(FILES)
    assert {file.parent.name for file in few.rglob("run.json")} == {"run", "new"}


def test_a_death_between_a_phase_s_first_two_checkpoints_loses_nothing(few, unbroken, monkeypatch):
    """best.pt is then of the new phase, and last.pt of the one before."""
    save = Run.save
    with monkeypatch.context() as patch:
        patch.setattr(
            Run,
            "save",
            lambda run, which, state: kill(run) if (which, state["phase"]) == ("last", 1) else save(run, which, state),
        )
        assert sgp(*THREE_PHASES, "run_dir=new", check=False).status == 137
    assert "has trained only its" in sgp("eval", "checkpoint=new", "logger=none", check=False).error
    shutil.rmtree("few.cache")
    sgp("train", "run_dir=new", "resume=true")
    assert_same_run(few / "new", unbroken)


def test_augmented_training_resumes_exactly_with_any_number_of_workers(few, monkeypatch):
    keys = [*COMMON, *TINY, "model=baseline", "trainer.epochs=2", "trainer.batch_size=4"]
    sgp(*keys, "augment=none", "run_dir=plain")
    sgp(*keys, "augment=default", "trainer.workers=0", "run_dir=whole")
    assert log_of(few / "whole") != log_of(few / "plain")
    for workers in (0, 1):
        with monkeypatch.context() as patch:
            before_call(patch, Step, "__call__", 4, terminate)
            stopped = sgp(*keys, "augment=default", f"trainer.workers={workers}", f"run_dir={workers}", check=False)
        assert stopped.status == 143 and "Saved at step 4" in stopped.err
        sgp("train", f"run_dir={workers}", "resume=true", f"trainer.workers={workers}")
        assert_same_run(Path(str(workers)), few / "whole")
