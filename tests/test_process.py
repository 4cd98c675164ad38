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
