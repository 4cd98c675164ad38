"""Two CPU processes under torchrun."""

import json
import os
import subprocess
import sys
import time
from contextlib import chdir

import pytest
from torch.testing import assert_close

from tests.commands import sgp
from tests.training.on_two_processes import COMMANDS
from tests.training.run_files import assert_same_run, losses_of, metrics_of, weights_of
from tests.training.stores import write_vit
from tests.training.subprocesses import ON_CPU, shared_folder


def launch(folder):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "tests.training.on_two_processes"]
    deadline, log = time.monotonic() + 400, folder / "torchrun.log"
    with log.open("w") as file, subprocess.Popen(command, cwd=folder, env=os.environ | ON_CPU, stderr=file) as torchrun:
        while torchrun.poll() is None and len([*folder.glob("waiting-*")]) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        torchrun.terminate()
    assert len([*folder.glob("found-*")]) == 2, log.read_text()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Where one process ran the commands, and where two did."""
    with shared_folder(tmp_path_factory, "torchrun") as folder:
        one, two = folder / "one", folder / "two"
        if not two.exists():
            two.mkdir()
            sizes = ["data.train=17", "data.val=7", "data.test=7"]
            sgp("preprocess", "data=shapes", f"data.store={folder / 'store.h5'}", *sizes, "report=false")
            write_vit(folder / "vit")
            launch(two)
            one.mkdir()
            with chdir(one):
                for command in COMMANDS:
                    sgp(*command)
    return one, two


def found_by_each(folder):
    return [json.loads((folder / f"found-{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("name", ["baseline", "uncached", "one_extracts", "joint"])
def test_two_processes_train_what_one_does(folders, name):
    alone, shared = (folder / name for folder in folders)
    assert len(losses_of(shared)) == 2  # from one writer
    assert losses_of(shared) == pytest.approx(losses_of(alone), rel=1e-3)
    assert_close(weights_of(shared), weights_of(alone), atol=1e-3, rtol=0)


def test_in_one_of_those_a_process_never_ran_the_backbone(folders):
    assert ["run_dir=one_extracts" in found["passes"] for found in found_by_each(folders[1])] == [True, False]


def test_two_processes_share_one_new_run_and_score_it_as_one_does(folders, tmp_path):
    (alone,), (shared,) = ((folder / "runs").iterdir() for folder in folders)
    assert len(losses_of(shared)) == 2 and losses_of(shared) == pytest.approx(losses_of(alone), rel=1e-3)
    sgp("eval", f"checkpoint={shared}", "logger=none", "report=false", f"run_dir={tmp_path}")
    by_two, by_one = metrics_of(shared), metrics_of(tmp_path)
    assert by_two["protocol"]["images"] == 7
    assert [by_two[task] for task in ("predcls", "sgcls")] == [by_one[task] for task in ("predcls", "sgcls")]
    assert len((shared / "sgcls.jsonl").read_text().splitlines()) == 7


@pytest.mark.parametrize(("name", "step"), [("step", 2), ("validation", 5), ("torchrun", 2)])
def test_sigterm_stops_both_within_a_step_and_does_not_wait_for_a_validation(folders, name, step):
    first, second = (found[name] for found in found_by_each(folders[1]))
    assert (first["status"], second["status"], first["validations"]) == (143, 143, 1)
    assert f"Saved at step {step}." in first["said"]


@pytest.mark.parametrize("name", ["step", "validation"])
def test_a_stopped_run_resumes_exactly(folders, name):
    assert_same_run(folders[1] / name, folders[1] / "unbroken")
