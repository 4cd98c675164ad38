"""The final graph, its calibration and its metrics."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from benchmarks import plain_protocol
from sgp.data.store import Store
from sgp.evaluation.calibration import fit_calibration, one_node_per_object
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.final_graph import AS_GIVEN, Calibration, Platt, final_graphs
from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.f1 import F1, FinalMatches
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import Graphs, SceneGraph, Task, Vocabulary
from tests.evaluation.cases import VOCABULARY, random_output, random_truth
from tests.evaluation.commands import altered, evaluate, metrics, write_graphs

NAMES = Vocabulary.of(["man", "shirt", "boy", "horse"], ["wearing", "on"])
MAN, SHIRT, HORSE = [0, 0, 9, 19], [0, 2, 9, 15], [30, 0, 59, 19]


def graph(boxes, labels, relations, label_scores=None, relation_scores=None):
    scores = (each and np.array(each, np.float32) for each in (label_scores, relation_scores))
    return SceneGraph(
        NAMES, np.array(boxes, np.float32), np.array(labels), np.array(relations, int).reshape(-1, 3), *scores
    )


def scored(truth, graphs, calibration):
    evaluator = Evaluator(truth, Task.SGDET, metrics=[F1], calibration=calibration)
    for images in np.array_split(np.arange(len(graphs))[::-1], min(len(graphs), 2)):
        evaluator.add(images, rank_graphs([graphs[image] for image in images]))
    return evaluator.result()


@pytest.mark.quick
def test_one_object_gives_one_node_and_a_shirt_stays_on_its_wearer():
    truth = Graphs.of(NAMES, [graph([MAN, SHIRT, HORSE], [0, 1, 3], [[0, 1, 1], [0, 2, 2], [0, 2, 2]])] * 2)
    calibration = replace(one_node_per_object(truth), min_node_score=0.3, min_score=0.2)
    assert calibration.overlapping == (("man", "shirt"),)
    relations = [[0, 2, 1], [1, 2, 1], [1, 2, 2], [1, 3, 2], [2, 1, 2], [1, 4, 2]]
    found = graph(
        [MAN, MAN, SHIRT, HORSE, [70, 0, 79, 9]],
        [2, 0, 1, 3, 3],
        relations,
        [0.75, 1, 1, 0.5, 0.25],
        [1, 0.5, 0.4, 0.3, 0.25, 1],
    )
    matches = FinalMatches.of(Matcher(truth, np.array([1]), rank_graphs([found])), calibration)

    assert matches.graphs.duplicates.tolist() == [True, False, False, False, False]
    assert (matches.graphs.box_rows.tolist(), matches.nodes.tolist()) == ([1, 2, 3], [3, 4, 5])
    assert matches.graphs.ranking.relations.tolist() == [[0, 1, 1], [1, 0, 2]]
    assert matches.full.ranking.relations[matches.graphs.entries].tolist() == [[1, 2, 1], [2, 1, 2]]
    assert (matches.edges.tolist(), matches.missed.tolist()) == ([3, -1], [4])

    result = scored(truth, [found], calibration)  # the other image is never added
    assert result.metrics == pytest.approx(
        {"precision": 50, "recall": 25, "F1": 100 / 3, "node-F1": 200 / 3, "exact": 0}
    )
    assert result.final.calibration_error() == pytest.approx((50 + 25) / 2)
    assert result.final.per_predicate()["wearing"] == {"predicted": 1, "precision": 100, "recall": 50, "F1": 200 / 3}
    assert result.final.per_label()["boy"] == {"predicted": 0, "precision": None, "recall": None, "F1": None}


@pytest.mark.quick
@pytest.mark.parametrize(("doubled", "expected"), [(8, ()), (40, (("man", "boy"),))])
def test_unrelated_labels_are_two_objects_only_if_they_overlap_very_often(doubled, expected):
    graphs = [graph([MAN, MAN if image < doubled else HORSE], [0, 2], []) for image in range(100)]
    assert one_node_per_object(Graphs.of(NAMES, graphs)).overlapping == expected


@pytest.mark.quick
def test_a_predicates_offset_can_win_it_the_pair():
    ranking = rank_graphs([graph([MAN, HORSE], [0, 3], [[0, 1, 1], [0, 1, 2]], None, [0.5, 0.25])])
    final = final_graphs(ranking, Calibration(edges=Platt(1, 0, {"on": np.log(9)})), NAMES).ranking
    assert (final.relations.tolist(), final.relation_scores.tolist()) == ([[0, 1, 2]], [pytest.approx(0.75)])


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), ties=st.booleans(), least=st.sampled_from([0, 0.02, 0.2]))
def test_the_metrics_agree_with_a_plain_matcher(seed, ties, least):
    random = np.random.default_rng(seed)
    truth = random_truth(random, 4, most_boxes=8)
    graphs = [plain_protocol.decode(VOCABULARY, *random_output(random, each, Task.SGDET, ties)) for each in truth]
    perfect = truth[0].with_rows(np.unique(truth[0].relations, axis=0, return_index=True)[1])
    graphs[0] = replace(perfect, label_scores=np.ones(len(perfect.boxes)))
    expected = plain_protocol.final_metrics(truth, [each.with_rows(each.triple_scores() >= least) for each in graphs])
    assert scored(truth, graphs, AS_GIVEN.with_min_score(least)).metrics == pytest.approx(expected)


def overconfident(random, images):
    """True and predicted graphs. The scores' logits are twice too large, and predicate 2 is underrated."""
    boxes, pairs = np.array([[20 * i, 0, 20 * i + 9, 9] for i in range(10)]), np.argwhere(~np.eye(10, dtype=bool))
    truths, graphs = [], []
    for _ in range(images):
        nodes, edges, predicates = random.normal(2, 2, 10), random.normal(-3, 3, 90), random.integers(1, 3, 90)
        relations, labels = np.column_stack([pairs, predicates]), (random.random(10) > expit(nodes)).astype(int)
        truths.append(graph(boxes, labels, relations[random.random(90) < expit(edges + (predicates == 2))]))
        graphs.append(graph(boxes, 0 * labels, relations, [*expit(2 * nodes)], [*expit(2 * edges)]))
    return Graphs.of(NAMES, truths), graphs


def test_a_small_val_split_gives_calibrated_scores_and_nearly_the_best_threshold():
    random = np.random.default_rng(0)
    (val, on_val), (test, on_test) = overconfident(random, 36), overconfident(random, 200)
    calibration = fit_calibration([Matcher(val, np.arange(36), rank_graphs(on_val))], Task.SGDET, val)
    assert (calibration.edges.slope, calibration.nodes.slope) == pytest.approx((0.5, 0.5), abs=0.2)
    assert calibration.edges.offsets["on"] > calibration.edges.offsets["wearing"] + 0.4

    ours, raw = scored(test, on_test, calibration), scored(test, on_test, Calibration(min_score=0.3))
    assert ours.final.calibration_error() < 5 < raw.final.calibration_error()
    hindsight = max(scored(test, on_test, calibration.with_min_score(t / 10)).metrics["F1"] for t in range(1, 8))
    assert ours.metrics["F1"] > hindsight - 1
    low, high = ours.final.intervals(0)["F1"]
    assert low < ours.metrics["F1"] < high < low + 8


def test_val_images_without_any_relation_do_not_lower_the_edges_scores():
    val, found = overconfident(np.random.default_rng(0), 12)
    more = Graphs.of(val.vocabulary, [*val, *(replace(each, relations=each.relations[:0]) for each in val)])
    ours, theirs = (
        fit_calibration([Matcher(truth, np.arange(len(truth)), rank_graphs(graphs))], Task.PREDCLS, val)
        for truth, graphs in ((more, [*found, *found]), (val, found))
    )
    assert (ours.edges.bias, ours.min_score) == pytest.approx((theirs.edges.bias, theirs.min_score))


def test_val_gives_a_run_the_thresholds_that_it_lacks_and_min_score_replaces_them(baseline_run, tmp_path):
    run = shutil.copytree(baseline_run, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps({key: value for key, value in record.items() if key != "calibration"}))
    assert f"sgp eval checkpoint={run} task=sgcls split=val" in evaluate(f"checkpoint={run}", "task=sgcls").err
    assert not metrics(run)["final"]["sgcls"]["calibrated"]

    evaluate(f"checkpoint={run}", "split=val")
    assert json.loads((run / "run.json").read_text()) == record
    assert metrics(run / "eval-val")["final"]["sgcls"]["min_score"] == record["calibration"]["sgcls"]["min_score"]

    evaluate(f"checkpoint={run}", "split=val", "task=sgcls", "min_score=0")
    own, every = (metrics(run / name)["sgcls"] for name in ("eval-val", "eval-val-min_score-0"))
    assert every["precision"] < own["precision"] and every["recall"] > own["recall"] and every["R@50"] == own["R@50"]


@pytest.mark.parametrize(("source", "recall_first"), [("vg150", True), ("coco", False)])
def test_recall_comes_first_where_annotations_are_incomplete(shapes, tmp_path, source, recall_first):
    store = altered(shapes, tmp_path / "s.h5", source=source)
    path = write_graphs(tmp_path / "p.jsonl", Store.open(store).split("test"))
    printed = evaluate(f"predictions={path}", "task=sgcls", f"data.store={store}", out=tmp_path).out
    assert (printed.index("mR ") < printed.index("node-F1")) == ("incomplete" in printed) == recall_first
    assert metrics(tmp_path)["sgcls"]["exact"] == metrics(tmp_path)["sgcls"]["F1"] == 100
