"""`sgp.Evaluator`, in a loop of the user's own."""

from dataclasses import replace

import numpy as np
import pytest

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation import graph_evaluator
from sgp.evaluation.graph_evaluator import GraphEvaluator
from sgp.graph import SceneGraph, Task, Vocabulary
from tests.evaluation.commands import evaluate, metrics, write_graphs


@pytest.fixture(scope="module")
def store(shapes):
    return Store.open(shapes)


@pytest.mark.parametrize("task", Task)
def test_a_loop_gets_the_metrics_of_a_prediction_file(store, task, tmp_path, monkeypatch, caplog):
    random, graphs = np.random.default_rng(0), []
    for truth in list(store.split("test"))[2:]:
        relations = np.where(random.random((len(truth.relations), 1)) < 0.7, truth.relations, [0, 1, 1])
        scores = {"label_scores": random.random(len(truth.boxes)), "relation_scores": random.random(len(relations))}
        graphs.append(replace(truth, relations=relations, **scores))
    path = write_graphs(tmp_path / "p.jsonl", graphs)
    evaluate(f"predictions={path}", f"task={task}", f"data.store={store.path}", out=tmp_path)

    monkeypatch.setattr(graph_evaluator, "GRAPHS_AT_ONCE", 7)
    monkeypatch.setattr(graph_evaluator.log, "handlers", [caplog.handler])
    evaluator = GraphEvaluator(str(store.path), task=str(task))
    for graph in reversed(graphs):
        evaluator.add(SceneGraph.from_json(graph.to_json()))  # each with a vocabulary of its own
    assert evaluator.result() == {name: value for name, value in metrics(tmp_path)[task].items() if value is not None}
    assert 0 < evaluator.result()["R@50"] < 90
    assert "2 images of the test split were not added" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: {"image_id": "other"}, "'other' is not in the test split"),
        (lambda g: {"boxes": g.boxes[:, ::-1] * [1, 1, 0, 0]}, "which is not .x1, y1, x2, y2."),
        (lambda g: {"boxes": g.boxes / 1000}, "none of the annotated boxes"),
        (lambda g: {"labels": g.labels + 1000}, "a label is 10"),
        (lambda g: {"relations": g.relations * [1, 1, 0]}, "a predicate is 0, not an index from 1"),
        (lambda g: {"relations": g.relations + np.array([99, 0, 0])}, "a subject or an object is"),
        (lambda g: {"relation_scores": np.full(len(g.relations), np.nan)}, r"relation_scores\[0\] is nan"),
        (lambda g: {"label_scores": np.full(len(g.boxes), 3.5)}, "is 3.5, not a probability"),
        (lambda g: {"labels": 0 * g.labels, "vocabulary": Vocabulary(("yak",), g.vocabulary.predicates)}, "'yak'"),
    ],
)
def test_a_bad_graph_is_refused_and_can_be_added_once_mended(store, change, message):
    evaluator, graph = GraphEvaluator(store), store.split("test")[0]
    with pytest.raises(SgpError, match=message):
        evaluator.add(replace(graph, **change(graph)))
    evaluator.add(graph)
    with pytest.raises(SgpError, match="was added before"):
        evaluator.add(graph)
    assert evaluator.result()["ng-R@100"] == pytest.approx(100 / 20)
