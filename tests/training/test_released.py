"""A run directory of every released format version opens, whole. The examples in `released/` are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
from sgp.training.runs import FORMAT_VERSION

import sgp as package
from tests.commands import sgp
from tests.training.run_files import record_of

RELEASED = Path(__file__).parent / "released"
RUNS = sorted(record.parent for record in RELEASED.glob("*/*/run.json"))


def test_every_version_has_examples():
    assert {record_of(run)["version"] for run in RUNS} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_released_run_gives_its_figures_and_trains_on(run, tmp_path):
    shutil.copytree(run.parent, tmp_path / "copy")
    run, keys = tmp_path / "copy" / run.name, [f"data.store={tmp_path / 'copy/shapes.h5'}", "logger=none"]
    sgp("eval", f"checkpoint={run}", *keys, "split=val", "report=false")
    figures = json.loads((run / "eval-val/metrics.json").read_text())
    recorded = {name: value for name, value in record_of(run)["val"].items() if "/" in name}
    assert {name: figures[name.split("/")[0]][name.split("/")[1]] for name in recorded} == pytest.approx(recorded)
    assert package.load(run).vocabulary.labels == tuple(record_of(run)["vocabulary"]["labels"])
    assert "Resuming at step" in sgp("train", f"run_dir={run}", *keys, "resume=true", "trainer.epochs=4").err


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(record_of(RUNS[0]) | {"version": FORMAT_VERSION + 1}))
    assert "upgrade" in sgp("eval", f"checkpoint={tmp_path}", check=False).error
