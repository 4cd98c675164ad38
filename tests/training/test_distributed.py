"""Two CPU processes under torchrun."""

import json
import subprocess
import sys

import pytest
from torch.testing import assert_close

from tests.commands import SMALL, sgp
from tests.training.run_files import losses_of, weights_of

# Both commands share one launch, since starting takes longer than they do.
SCRIPT = """
import json, os, sys, time
from sgp.cli import main

time.sleep(2 * int(os.environ["RANK"]))
for command in json.loads(sys.argv[1]):
    sys.argv = ["sgp", *command]
    main()
"""


def commands(store, folder):
    """The batches of 19 images are 9, 9 and 1, so one process also gets none."""
    common = [f"data.store={store}", f"data.cache={folder / 'cache'}", "logger=none"]
    training = ["train", *common, *SMALL, "trainer.epochs=2", "trainer.batch_size=9", "model.dropout=0"]
    return [
        [*training, "model=baseline", "backbone=tiny", "model.feature_dropout=0", "run_dir=baseline"],
        [*training, "baseline=baseline", "trainer.learning_rate=0.001"],
        ["eval", *common, "trainer.batch_size=2", "report=false", "export=true", "compare=baseline"],
    ]


def test_two_processes_give_what_one_does(tmp_path, monkeypatch):
    store, one, two = tmp_path / "store.h5", tmp_path / "one", tmp_path / "two"
    sgp(
        "preprocess", "data=shapes", f"data.store={store}", "data.train=19", "data.val=7", "data.test=7", "report=false"
    )
    (tmp_path / "both.py").write_text(SCRIPT)
    for folder in (one, two):
        folder.mkdir()
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launch += ["--nproc-per-node=2", tmp_path / "both.py", json.dumps(commands(store, two))]
    done = subprocess.run(launch, cwd=two, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    monkeypatch.chdir(one)
    for command in commands(store, one):
        sgp(*command)

    (alone,), (shared,) = ((folder / "runs").iterdir() for folder in (one, two))  # one directory
    for ours, theirs in (two / "baseline", one / "baseline"), (shared, alone):
        assert len(losses_of(ours)) == 2  # from one writer
        assert losses_of(ours) == pytest.approx(losses_of(theirs), rel=1e-3)
    assert_close(weights_of(two / "baseline"), weights_of(one / "baseline"), atol=1e-3, rtol=0)

    sgp("eval", f"checkpoint={shared}", "logger=none", "report=false", "run_dir=again")
    by_two, by_one = (json.loads((run / "metrics.json").read_text()) for run in (shared, one / "again"))
    assert by_two["protocol"]["images"] == 7
    assert [by_two[task] for task in ("predcls", "sgcls")] == [by_one[task] for task in ("predcls", "sgcls")]
    assert len((shared / "sgcls.jsonl").read_text().splitlines()) == 7
