"""Runs that are killed, stopped, or go wrong."""

import signal
import subprocess
import sys
import time

import pytest
import torch

from sgp.runs.run import Run
from sgp.training.step import Step
from tests.commands import ROOT, sgp
from tests.training.interruptions import before_call
from tests.training.run_files import assert_same_run, record_of, weights_of

SCHEDULE = ["trainer.epochs=3", "trainer.batch_size=8", "trainer.log_every=3", "trainer.learning_rate=0.003"]
EVERY_STEP = ["trainer.save_minutes=0", "trainer.average=0.8"]


@pytest.fixture(scope="module")
def unbroken(shapes, baseline_run, tmp_path_factory):
    """The arguments, and the run that they give."""
    run = tmp_path_factory.mktemp("unbroken")
    arguments = ["train", f"data.store={shapes}", f"baseline={baseline_run}", "model.width=16", "logger=none"]
    arguments += [*SCHEDULE, *EVERY_STEP]
    sgp(*arguments, f"run_dir={run}")
    return arguments, run


def test_a_killed_process_resumes_to_the_weights_and_log_of_an_unbroken_run(unbroken, tmp_path):
    arguments, whole = unbroken
    log = tmp_path / "metrics.jsonl"
    with subprocess.Popen([sys.executable, ROOT / "train.py", *arguments[1:], f"run_dir={tmp_path}"]) as process:
        while process.poll() is None and not (log.exists() and log.read_bytes().count(b"\n") >= 3):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not record_of(tmp_path)["finished"]
    sgp("train", f"run_dir={tmp_path}", "resume=true")
    assert_same_run(tmp_path, whole)
    assert not list(tmp_path.glob(".*.partial"))


@pytest.mark.parametrize("save", [1, 2, 3, 6, 12, 13, 14, 23])
def test_a_death_before_any_checkpoint_is_written_loses_nothing(unbroken, tmp_path, monkeypatch, save):
    arguments, whole = unbroken
    with monkeypatch.context() as patch:
        before_call(patch, Run, "save", save, lambda _: sys.exit(137))
        assert sgp(*arguments, f"run_dir={tmp_path}", check=False).status == 137
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"epoch": 1, "st')
    sgp(*arguments, f"run_dir={tmp_path}", "resume=true")
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(unbroken, tmp_path, monkeypatch, number):
    arguments, whole = unbroken
    with monkeypatch.context() as patch:
        before_call(patch, Step, "__call__", 10, lambda _: signal.raise_signal(number))
        stopped = sgp(*arguments, "trainer.save_minutes=10", f"run_dir={tmp_path}", check=False)
    assert stopped.status == 128 + number and "Saved at step 10" in stopped.err
    assert "Resuming at step 10" in sgp("train", f"run_dir={tmp_path}", "resume=true").err
    assert_same_run(tmp_path, whole)


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_good_checkpoint(gpi, tmp_path, monkeypatch):
    before_call(monkeypatch, Step, "__call__", 11, lambda step: [*step.weights.values()][-1].data.fill_(torch.nan))
    error = sgp(*gpi, *SCHEDULE, f"run_dir={tmp_path}", check=False).error
    assert "not finite at step 11, in epoch 2" in error
    assert torch.load(tmp_path / "last.pt")["progress"]["step"] == 8
    assert all(weight.isfinite().all() for which in ("last", "best") for weight in weights_of(tmp_path, which).values())


def test_running_out_of_memory_names_the_setting(gpi, tmp_path, monkeypatch):
    before_call(monkeypatch, Step, "__call__", 1, lambda _: torch.empty(2**58))
    assert "out of memory: lower trainer.batch_size" in sgp(*gpi, f"run_dir={tmp_path}", check=False).error


def test_a_run_is_never_overwritten_or_resumed_with_other_settings(unbroken):
    arguments, run = unbroken
    before = {file: file.read_bytes() for file in run.iterdir() if not file.name.startswith(".")}
    assert "already holds a run" in sgp(*arguments, f"run_dir={run}", check=False).error
    assert "was begun with 16" in sgp("train", f"run_dir={run}", "resume=true", "model.width=8", check=False).error
    assert before == {file: file.read_bytes() for file in before}


def test_a_resumed_run_keeps_its_precision(gpi, tmp_path, monkeypatch):
    sgp(*gpi, "trainer.epochs=0", "trainer.precision=bf16", f"run_dir={tmp_path}")
    seen = []
    before_call(monkeypatch, Step, "__call__", 1, lambda step: seen.append(step.runtime.bf16))
    sgp("train", f"run_dir={tmp_path}", "resume=true", "trainer.epochs=1")
    assert seen == [True]


def test_one_line_with_resume_starts_a_run_and_then_goes_on_with_it(gpi, tmp_path):
    arguments = [*gpi, "trainer.batch_size=20", f"run_dir={tmp_path}", "resume=true"]
    assert "Resuming" not in sgp(*arguments, "trainer.epochs=1").err
    assert "Resuming at step 3" in sgp(*arguments, "trainer.epochs=2").err
