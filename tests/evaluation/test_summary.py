"""The table of many methods."""

import json
from dataclasses import replace

import numpy as np
import pytest

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import of_graphs
from sgp.evaluation.saved import Protocol, Source
from sgp.graph import Task
from sgp.reporting import charts
from sgp.reporting.evaluation_writer import EvaluationWriter
from sgp.reporting.results_rows import row_key
from sgp.reporting.results_table import write_summary


@pytest.fixture
def scored(shapes, tmp_path_factory):
    """Evaluate a model that is perfect on the first `right` of the 20 test images, and silent on the rest."""
    store = Store.open(shapes)

    def score(model, right, tasks=(Task.PREDCLS, Task.SGCLS), source=(), **changes):
        out, protocol = tmp_path_factory.mktemp("seed"), replace(Protocol.of(store, "test"), **changes)
        evaluation = EvaluationWriter(store, protocol, out, seed=0, export=False, report=False)
        truth = enumerate(store.split("test"))
        graphs = [(i, g if i < right else replace(g, relations=g.relations[:0])) for i, g in truth]
        for task in tasks:
            evaluation.score(task, Source(model, "tiny", **dict(source)), of_graphs(graphs))
        evaluation.write({})
        return out

    return score


def rows(directory, name):
    """A model's cells in each of the tables."""
    lines = (directory / "table.md").read_text().splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return [row[1:] for row in cells if row and row[0] == name]


def test_seeds_give_a_mean_a_spread_and_a_paired_difference(scored, tmp_path):
    models = {
        "Base": [scored("baseline", 4), scored("baseline", 6)],
        "Ours": [scored("gpi", 14), scored("gpi", 18)],
        "Blind": [scored("frequency", 5, tasks=[Task.PREDCLS])],
    }
    assert "Shapes, test split, 20 images" in write_summary(models, tmp_path, metrics=["ng-R@50"])

    [base], (ours, gain), (blind, tie) = (rows(tmp_path, name) for name in models)
    assert base == ["2", "25.0 ± 7.1", "25.0 ± 7.1"]
    assert ours == ["2", "**80.0 ± 14.1**", "**80.0 ± 14.1**"]
    assert blind == ["1", "25.0", ""]
    assert gain[1].startswith("+55.0 [+") and gain[1].endswith("*")
    assert tie[0].startswith("+0.0 [-") and tie[0].endswith("]") and tie[1] == ""
    latex = (tmp_path / "table.tex").read_text()
    assert r"\textbf{80.0 $\pm$ 14.1}" in latex and r"\toprule" in latex and r"\hline" not in latex
    assert "published" not in (tmp_path / "table.md").read_text()

    metric = json.loads((tmp_path / "table.json").read_text())["models"]["Ours"]["sgcls"]["ng-R@50"]
    assert metric["seeds"] == pytest.approx([70, 90])
    assert metric["std"] == pytest.approx(np.std([70, 90], ddof=1))
    assert metric["minus_baseline"]["difference"] == pytest.approx(55)


def test_a_gain_that_one_seed_makes_is_not_starred(scored, tmp_path):
    base = scored("baseline", 6)
    models = {"Base": [base] * 3, "Lucky": [scored("gpi", 20), *[scored("gpi", 5)] * 2]}
    assert "over images and seeds" in " ".join(write_summary(models, tmp_path, metrics=["R@50"]).split())
    gain = rows(tmp_path, "Lucky")[1][0]
    assert gain.startswith("+20.0 [-") and gain.endswith("]") and "{[}$-$" in (tmp_path / "table.tex").read_text()


def test_a_terminal_gets_one_table_that_fits_it(scored, tmp_path):
    cost = {"parameters": 1_234_567, "training_seconds": 83.4}
    models = {name: [scored(name, right, Task, cost)] for name, right in (("baseline", 4), ("gpi_linguistic", 20))}
    lines = write_summary(models, tmp_path, metrics=["R@20", "mR@20"]).splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[-5].split() == ["PredCls", "SGCls", "SGDet", "Training", "SGCls", "R@20"]
    ours = json.loads((tmp_path / "table.json").read_text())["models"]["gpi_linguistic"]["sgcls"]["R@20"]
    difference = "{difference:+.1f} [{low:+.1f}, {high:+.1f}]*".format(**ours["minus_baseline"])
    assert lines[-1].startswith("GPI, linguistic") and lines[-1].endswith(difference)
    assert lines[-1].split()[4] == f"{ours['mean']:.1f}" and "1.2M  83 s" in lines[-1]

    wide = write_summary(models, tmp_path, metrics=[f"{name}@{k}" for name in ("R", "mR", "ng-R") for k in (50, 100)])
    assert max(map(len, wide.splitlines())) <= 100 and wide.count("ng-R@100") == 3
    assert "SGCls" not in write_summary(models, tmp_path, tasks=[Task.SGDET])
    assert "mR@50" in (tmp_path / "table.tex").read_text()


def test_one_method_at_two_values_of_debias_is_two_rows_and_one_line(scored, tmp_path, monkeypatch):
    plots, plot = [], charts.recall_against_mean_recall
    monkeypatch.setattr(charts, "recall_against_mean_recall", lambda *a: plots.append(plot(*a)) or plots[-1])
    models = {row_key("motifs", t): [scored("motifs", right, debias=t)] for t, right in ((0, 20), (0.5, 10))}
    write_summary(models | {"<i>$_$": [scored("file.jsonl", 0)]}, tmp_path, tasks=[Task.SGCLS])
    assert len(rows(tmp_path, "Neural Motifs")) == len(rows(tmp_path, "Neural Motifs, debias=0.5")) == 1
    [[ax]] = [figure.axes for figure in plots]
    assert [len(line.get_xdata()) for line in ax.lines] == [2, 1]
    assert (ax.get_xlim(), ax.get_ylim()[0]) == ((0, 100), 0)
    page = (tmp_path / "table.html").read_text()
    assert "Mean recall against recall" in page and "<i>" not in page


def test_a_vg150_table_has_the_papers_rows_and_marks_what_may_have_seen_the_test_images(scored, tmp_path):
    source = {
        "pretraining": "OWL-ViT saw Visual Genome",
        "may_have_seen_test": True,
        "warnings": ("3 were trained on",),
    }
    models = {"Ours": [scored("gpi", 20, source=source, comparable=True)], "Clean": [scored("gpi", 9, comparable=True)]}
    printed = write_summary(models, tmp_path)
    published = ["65.1", "66.9", "80.8", "88.2", "", "", "36.5", "38.8", "45.5", "50.8", "", ""]
    assert rows(tmp_path, "GPI, linguistic (published)") == [["VGG-16", *published]]
    assert rows(tmp_path, "Ours†") and rows(tmp_path, "Clean")
    own = models["Ours"][0]
    for text in (
        " ".join(printed.split()),
        *(path.read_text() for path in (tmp_path / "table.tex", own / "tables.md")),
    ):
        assert "OWL-ViT saw Visual Genome" in text and "Warning: 3 were trained on" in text and "may have seen" in text
    stated = json.loads((own / "metrics.json").read_text())["protocol"]["tasks"]["sgcls"]
    assert stated.items() >= (source | {"warnings": ["3 were trained on"]}).items()


def test_a_model_that_never_beat_its_start_is_marked_in_every_table(scored, tmp_path):
    stuck, name = scored("gpi", 4, source={"never_beat_start": True}), "Ours, under a long name " * 3 + "!"
    printed = write_summary({"baseline": [scored("baseline", 4)], name: [stuck, scored("gpi", 9)]}, tmp_path)
    assert len(rows(tmp_path, f"{name}‡")) == 2 and rows(tmp_path, "Baseline")
    assert "‡" in printed.splitlines()[-1] and "‡ holds for 1 of 2 seeds" in " ".join(printed.split())
    for path in (*(tmp_path / f"table.{kind}" for kind in ("md", "tex", "html")), *stuck.glob("tables.*")):
        text = path.read_text().replace(r"$^\ddagger$", "‡")
        assert "‡ No epoch did better on val than the start" in text and ("!‡" in text or "gpi‡" in text), path
    models = json.loads((tmp_path / "table.json").read_text())["models"]
    assert [row["never_beat_start"] for row in models.values()] == [False, True]


def test_unlike_or_absent_metrics_are_refused(scored, tmp_path):
    plain = scored("baseline", 5)
    for models, tasks, message in (
        ({"a": [plain], "b": [scored("gpi", 5, truth="other")]}, [], "differ in split or truth"),
        ({"a": [plain, scored("baseline", 5, debias=0.5)]}, [], "the seeds of a differ"),
        ({"a": [plain, tmp_path]}, [], "holds no evaluation"),
        ({"a": [plain]}, [Task.SGDET], "a was not evaluated in sgdet"),
    ):
        with pytest.raises(SgpError, match=message):
            write_summary(models, tmp_path, tasks=tasks)
    assert not list(tmp_path.iterdir())
    (tmp_path / "table.tex").write_text("mine")
    with pytest.raises(SgpError, match="sgp did not write it"):
        write_summary({"a": [plain]}, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
