"""What an evaluation replaces, removes and leaves alone in its directory."""

import json

import numpy as np
import pytest

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.destination import check_destination
from sgp.evaluation.diagnostics import of_graphs
from sgp.evaluation.saved import Protocol, Source, load_evaluations
from sgp.graph import Task
from sgp.reporting import evaluation_writer
from sgp.reporting.evaluation_writer import EvaluationWriter


@pytest.fixture(scope="module")
def store(shapes):
    return Store.open(shapes)


@pytest.fixture
def write(store, tmp_path, monkeypatch):
    """Evaluate perfect predictions into `tmp_path`. The report's content does not matter here, and is slow to draw."""
    monkeypatch.setattr(evaluation_writer, "draw_examples", lambda *_: {})
    monkeypatch.setattr(evaluation_writer, "write_report", lambda path, *_: path.write_text("ours"))

    def write(weights="a", tasks=(Task.SGCLS,), *, export=False, report=False, finish=True):
        writer = EvaluationWriter(store, Protocol.of(store, "test"), tmp_path, seed=0, export=export, report=report)
        for task in tasks:
            writer.score(task, Source("model", "tiny", weights=weights), of_graphs(enumerate(store.split("test"))))
        if finish:
            writer.write({})

    return write


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_an_export_stays_only_beside_the_metrics_of_its_weights(write, tmp_path):
    write("a", [Task.PREDCLS, Task.SGCLS], export=True, report=True)
    write("a")
    assert {"predcls.jsonl", "sgcls.jsonl"} <= set(contents(tmp_path)) and "report.html" not in contents(tmp_path)
    write("b")
    names = [".evaluation-files.json", "errors.csv", "metrics.json", "recalls-sgcls.npz", "tables.md", "tables.tex"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_evaluation_that_does_not_finish_changes_nothing(write, tmp_path):
    write("a", export=True)
    before = contents(tmp_path)
    write("b", [Task.PREDCLS, Task.SGCLS], export=True, finish=False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["report.html", "sgcls.jsonl", "metrics.json", "tables.tex"])
@pytest.mark.parametrize("edited", [False, True])
def test_a_file_of_the_users_is_never_replaced(write, tmp_path, name, edited):
    if edited:
        write(export=True, report=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(SgpError, match=f"{name} would be replaced, but sgp did not write it"):
        write("b", export=True, report=True)
    assert contents(tmp_path) == before


def test_a_file_of_the_users_is_never_deleted(write, tmp_path):
    for name in ("report.html", "sgcls.jsonl"):
        (tmp_path / name).write_text("mine")
    write("a")
    write("b")
    assert contents(tmp_path).items() >= {"report.html": b"mine", "sgcls.jsonl": b"mine"}.items()


def test_an_export_is_not_lost_to_the_evaluation_that_reads_it(write, store, tmp_path):
    write(export=True)
    protocol = Protocol.of(store, "test")
    with pytest.raises(SgpError, match="is read by this evaluation"):
        check_destination(tmp_path, protocol, inputs=[None, tmp_path / "sgcls.jsonl"])
    check_destination(tmp_path / "other", protocol, inputs=[tmp_path / "sgcls.jsonl"])


def test_an_evaluation_of_the_first_release_loads_and_is_replaced(write, tmp_path):
    write()
    [expected] = load_evaluations(tmp_path).values()
    with np.load(tmp_path / "recalls-sgcls.npz") as arrays:
        summary = json.loads(arrays["summary"].item())
        summary["source"] = {key: summary["source"][key] for key in ("model", "backbone", "boxes", "weights")}
        del summary["threshold"]
        released = {key: arrays[key] for key in ("num_predicates", "image", "predicate", "zero_shot")}
        released |= {"figures": json.dumps(summary), "places": arrays["ranks"]}
    np.savez(tmp_path / "recalls-sgcls.npz", **released)
    (tmp_path / ".evaluation-files.json").unlink()
    (tmp_path / "report.html").write_text("its report")
    (tmp_path / "errors.csv").unlink()

    [loaded] = load_evaluations(tmp_path).values()
    assert loaded.summary == expected.summary
    assert loaded.recalls.metrics()["mR@50"] == expected.summary.metrics["mR@50"] > 0
    write("b", report=True)
    assert (tmp_path / "report.html").read_text() == "ours"
