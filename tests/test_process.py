"""What sgp sets up in the process that runs it."""

import io
import os
import subprocess
import sys

import pytest

from sgp.cli import main
from tests.commands import ROOT

WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


@pytest.mark.parametrize(
    ("own", "policy"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE"), ({"GOMP_SPINCOUNT": "9"}, "None")]
)
@pytest.mark.quick
def test_threads_sleep_while_they_wait_unless_the_user_chose(own, policy):
    """It must be set before torch is imported."""
    code = "import os, sys, sgp; print(os.environ.get('OMP_WAIT_POLICY'), 'torch' in sys.modules)"
    env = {name: value for name, value in os.environ.items() if name not in WAITING} | own
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=ROOT, text=True)
    assert printed.split() == [policy, "False"]


def test_output_that_is_redirected_on_windows_takes_any_label(tmp_path, monkeypatch):
    graphs = tmp_path / "graphs.jsonl"
    graphs.write_text('{"file": "a.jpg", "entities": [{"box": [0, 0, 9, 9], "label": "狗"}], "relations": []}', "utf-8")
    monkeypatch.setattr(sys, "argv", ["sgp", "search", f"graphs={graphs}", "query=狗"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", write_through=True))
    main()
    assert "Read as: 狗" in written.getvalue().decode("utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "images=absent"], "images=absent: no such file"),
        (["eval", "checkpoint=runs/absent"], "is not a run directory"),
        (["train", "data.store=absent.h5"], "there is no store"),
        (["train", "trainer.epoch=1"], "did you mean epochs"),
    ],
)
def test_a_mistyped_path_or_key_is_refused_before_torch_is_imported(arguments, cause, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from sgp.cli import main; main()"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and cause in done.stderr
