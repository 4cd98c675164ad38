import json
from dataclasses import replace

import numpy as np
import pytest

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import of_graphs
from sgp.evaluation.saved import Protocol, Source
from sgp.graph import Task
from sgp.reporting.evaluation_writer import EvaluationWriter
from sgp.reporting.results_table import write_summary


@pytest.fixture
def scored(shapes, tmp_path_factory):
    """Evaluate a model that is perfect on the first `right` of the 20 test images, and silent on the rest."""
    store = Store.open(shapes)

    def score(model, right, tasks=(Task.PREDCLS, Task.SGCLS), **changes):
        out, protocol = tmp_path_factory.mktemp("seed"), replace(Protocol.of(store, "test"), **changes)
        evaluation = EvaluationWriter(store, protocol, out, seed=0, export=False, report=False)
        for task in tasks:
            evaluation.score(task, Source(model, "tiny"), of_graphs(list(enumerate(store.split("test")))[:right]))
        evaluation.write({})
        return out

    return score


def rows(directory, name):
    """A model's cells in each of the tables."""
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in (directory / "table.md").open()]
    return [row[1:] for row in cells if row and row[0] == name]


def test_seeds_give_a_mean_a_spread_and_a_paired_difference(scored, tmp_path):
    models = {
        "Base": [scored("baseline", 4), scored("baseline", 6)],
        "Ours": [scored("gpi", 14), scored("gpi", 18)],
        "Blind": [scored("frequency", 5, tasks=[Task.PREDCLS])],
    }
    assert "Shapes, test split, 20 images" in write_summary(models, tmp_path)

    # The last four columns are ng-R: SGCls at 50 and 100, then PredCls.
    [base], (ours, gain), (blind, tie) = (rows(tmp_path, name) for name in models)
    assert (base[:2], base[-4:]) == (["tiny", "2"], ["25.0 ± 7.1"] * 4)
    assert ours[-4:] == ["80.0 ± 14.1"] * 4
    assert blind[-4:] == ["", "", "25.0", "25.0"]
    assert gain[-1].startswith("+55.0 [+") and gain[-1].endswith("*")
    assert tie[-4] == "" and tie[-1].startswith("+0.0 [-") and tie[-1].endswith("]")
    assert r"80.0 $\pm$ 14.1" in (tmp_path / "table.tex").read_text()
    assert "published" not in (tmp_path / "table.md").read_text()

    figure = json.loads((tmp_path / "table.json").read_text())["models"]["Ours"]["sgcls"]["ng-R@50"]
    assert figure["seeds"] == pytest.approx([70, 90])
    assert figure["std"] == pytest.approx(np.std([70, 90], ddof=1))
    assert figure["minus_baseline"]["difference"] == pytest.approx(55)


def test_the_papers_rows_join_a_comparable_table(scored, tmp_path):
    write_summary({"Ours": [scored("gpi", 20, comparable=True)]}, tmp_path)
    figures = ["36.5", "38.8", "65.1", "66.9", "45.5", "50.8", "80.8", "88.2"]
    assert rows(tmp_path, "GPI, linguistic (published)") == [["VGG-16", "", *figures]]


def test_unlike_or_absent_figures_are_refused(scored, tmp_path):
    plain = scored("baseline", 5)
    with pytest.raises(SgpError, match="differ in split, truth or debias"):
        write_summary({"a": [plain], "b": [scored("gpi", 5, debias=0.5)]}, tmp_path)
    with pytest.raises(SgpError, match="holds no evaluation"):
        write_summary({"a": [plain, tmp_path]}, tmp_path)
    assert not list(tmp_path.iterdir())
