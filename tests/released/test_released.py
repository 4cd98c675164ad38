"""What a release wrote, and what was written against it, keeps working. The examples here are never rewritten.

`3c22fb4/` is from `write.py`, `program/` is a user's code of that time, and `v1/` has earlier runs of the same format.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import sgp as package
from tests.commands import ROOT, sgp
from tests.released.observed import losses_of, scores_of

HERE = Path(__file__).parent
KEPT = HERE / "3c22fb4"
GPI = ["gpi_no_attention", "gpi_neighbor_attention", "gpi_linguistic", "gpi_plus"]
CONTEXT = ["frequency", "crf", "topics", *GPI, "own_neighbours"]
BLIND = ["blind", "frequency_alone"]
RUNS = ["baseline", "own_looks", *BLIND, *CONTEXT]
PROBABILITY = 2e-3  # room for another CPU, and for features in half precision
POINTS = 1.0  # of a metric in percent, which moves in steps when near ties swap


def read(path):
    return json.loads(path.read_text())


def expected(name):
    return read(KEPT / "expected" / f"{name}.json")


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Work in a copy of the kept files, with the user's models at hand."""
    shutil.copytree(KEPT, tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    monkeypatch.syspath_prepend(HERE / "program")
    import_module("own_models")
    return tmp_path / "copy"


def on_copy(*arguments):
    return sgp(*arguments, "data.store=shapes.h5", "logger=none", "trainer.device=cpu")


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_scores(name, copy):
    found = scores_of(package.load(name, device="cpu"), None if name in BLIND else copy, expected("inputs"))
    pinned = expected(name)["scores"]
    assert found.keys() == pinned.keys()
    for case, graph in pinned.items():
        assert found[case]["labels"] == graph["labels"], case
        for key in ("label_scores", "relations"):
            assert found[case][key] == pytest.approx(graph[key], abs=PROBABILITY), case


@pytest.mark.parametrize("name", CONTEXT)
def test_the_pinned_scores_tell_a_model_from_its_baseline(name):
    own, baseline = expected(name)["scores"], expected("baseline")["scores"]
    gaps = [
        abs(score - baseline[case]["relations"][triple])
        for case in own
        for triple, score in own[case]["relations"].items()
    ]
    assert max(gaps) > 25 * PROBABILITY
    if name != "frequency":  # which keeps the baseline's labels
        pairs = (zip(own[case]["label_scores"], baseline[case]["label_scores"], strict=True) for case in own)
        assert max(abs(one - other) for case in pairs for one, other in case) > 25 * PROBABILITY


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_its_metrics(name, copy):
    on_copy("eval", f"checkpoint={name}", "imports=[own_models]", "run_dir=out", "report=false")
    figures = read(copy / "out/metrics.json")
    for task, pinned in expected(name)["metrics"].items():
        assert {key: figures[task][key] for key in pinned} == pytest.approx(pinned, abs=POINTS), task


@pytest.mark.parametrize("other", ["baseline", "evaluation"])
def test_a_released_evaluation_is_compared_with(other, copy):
    shutil.copytree("baseline", "evaluation", ignore=shutil.ignore_patterns("run.json", "*.pt", "*.yaml", "*.jsonl"))
    on_copy("eval", "checkpoint=gpi_plus", f"compare={other}", "run_dir=out", "report=false")
    figures = read(copy / "out/metrics.json")
    for task in ("predcls", "sgcls"):
        for key in ("R@50", "mR@50"):
            difference = figures[task][key] - expected("baseline")["metrics"][task][key]
            assert figures["comparison"][task]["differences"][key]["difference"] == pytest.approx(
                difference, abs=POINTS
            )


@pytest.mark.parametrize("name", ["unfinished_baseline", "unfinished_gpi_plus"])
def test_an_unfinished_run_goes_on_as_it_would_have(name, copy):
    assert "Resuming at step 4" in on_copy("train", f"run_dir={name}", "resume=true").err
    assert losses_of(copy / name) == pytest.approx(expected(name), rel=1e-3)


def test_a_program_runs_unchanged(tmp_path):
    shutil.copytree(HERE / "program", tmp_path / "program")
    shutil.copytree(KEPT / "baseline", tmp_path / "baseline")
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "program/main.py", "baseline"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("All done\n"), done.stderr


@pytest.mark.parametrize("name", ["baseline", "frequency", "crf", "topics", "gpi_linguistic", "gpi_plus"])
def test_a_finished_run_gives_its_val_figures_and_trains_on(name, tmp_path):
    shutil.copytree(HERE / "v1", tmp_path / "copy")
    run, keys = tmp_path / "copy" / name, [f"data.store={tmp_path / 'copy/shapes.h5'}", "logger=none"]
    sgp("eval", f"checkpoint={run}", *keys, "split=val", "report=false")
    figures, record = read(run / "eval-val/metrics.json"), read(run / "run.json")
    recorded = {key: value for key, value in record["val"].items() if "/" in key}
    assert {key: figures[key.split("/")[0]][key.split("/")[1]] for key in recorded} == pytest.approx(recorded)
    assert package.load(run).vocabulary.labels == tuple(record["vocabulary"]["labels"])
    assert "Resuming at step" in sgp("train", f"run_dir={run}", *keys, "resume=true", "trainer.epochs=4").err


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(read(KEPT / "baseline/run.json") | {"version": 999}))
    assert "upgrade" in sgp("eval", f"checkpoint={tmp_path}", "logger=none", check=False).error
