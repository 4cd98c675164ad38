import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import plain_protocol
from sgp.batch import Scores
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.metrics.average_precision import Threshold, TripleAP
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.ranking import debias, rank, rank_graphs
from sgp.graph import Graphs, SceneGraph, Task, Vocabulary
from tests.evaluation.cases import VOCABULARY, packed, random_boxes, random_output, random_truth


def scored(truth, graphs, task, train=None):
    evaluator = Evaluator(truth, task, train)
    evaluator.add(np.arange(len(graphs)), rank_graphs(graphs))
    return evaluator.result()


def recalls_of(result):
    return {name: value for name, value in result.metrics.items() if name != "mAP50"}


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task), ties=st.booleans(), batches=st.integers(1, 5))
def test_batches_in_any_order_agree_with_the_plain_protocol(seed, task, ties, batches):
    random = np.random.default_rng(seed)
    truth, train = random_truth(random, 5), random_truth(random, 1, most_boxes=6)
    outputs = [random_output(random, graph, task, ties) for graph in truth]
    graphs = [plain_protocol.decode(VOCABULARY, *output) for output in outputs]
    expected = plain_protocol.evaluate(truth, graphs, task, train)

    evaluator = Evaluator(truth, task, train)
    for images in np.array_split(random.permutation(5), batches):
        ranking = rank(*packed([outputs[image] for image in images]))
        evaluator.add(images, pickle.loads(pickle.dumps(ranking)))
    assert recalls_of(evaluator.result()) == pytest.approx(expected, abs=1e-9)


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task), ties=st.booleans(), share=st.sampled_from([0, 0.3, 1]))
def test_shuffled_partial_graphs_agree_with_the_plain_protocol(seed, task, ties, share):
    random = np.random.default_rng(seed)
    truth, train = random_truth(random, 4), random_truth(random, 1, most_boxes=6)
    graphs = []
    for true_graph in truth:
        graph = plain_protocol.decode(VOCABULARY, *random_output(random, true_graph, task, ties))
        rows = random.permutation(len(graph.relations))[: int(share * len(graph.relations))]
        graphs.append(replace(graph, relations=graph.relations[rows], relation_scores=graph.relation_scores[rows]))
    expected = plain_protocol.evaluate(truth, graphs, task, train)
    assert recalls_of(scored(truth, graphs, task, train)) == pytest.approx(expected, abs=1e-9)


def test_a_case_worked_by_hand():
    """A second box on the same dog earns the first one's relation, and both copies of that row count."""
    vocabulary = Vocabulary.of(["dog", "mat"], ["on", "near", "under", "unused"])
    boxes, labels = np.array([[0, 0, 9, 9], [0, 10, 29, 19], [0, 0, 9, 4]], np.float32), np.array([0, 1, 0])
    truth = SceneGraph(vocabulary, boxes, labels, np.array([[0, 1, 1], [0, 1, 1], [0, 1, 2], [1, 0, 3]]))
    relations = np.array([[2, 1, 1], [2, 1, 2], [1, 0, 2], [1, 0, 3]])
    graph = SceneGraph(vocabulary, boxes, labels, relations, np.ones(3), np.array([0.7, 0.1, 0.5, 0.4]))

    result = scored(Graphs.of(vocabulary, [truth]), [graph], Task.PREDCLS)
    metrics = result.recalls.metrics([1, 2, 3, 4])
    assert [metrics[f"ng-R@{k}"] for k in (1, 2, 3, 4)] == [50, 50, 75, 100]
    assert [result.metrics[name] for name in ("R@20", "mR@20", "ng-mR@20", "A@20")] == [50, 25, 75, 0]
    assert result.recalls.per_predicate("mR", 20) == [100, 0, 0, None]
    assert result.of(Recall).predicted_predicates.tolist() == [1, 1, 1, 2]
    assert "zR@20" not in result.metrics


def test_mean_recall_averages_over_the_predicates_that_the_store_lists():
    graph = SceneGraph(VOCABULARY, np.zeros((2, 4), np.float32), np.arange(2), np.array([[0, 1, 2], [1, 0, 4]]))
    truth = Graphs.of(VOCABULARY, [graph])
    evaluator = Evaluator(truth, Task.SGCLS, truth, listed_predicates=(2, 4))
    evaluator.add(np.array([0]), rank_graphs([graph]))
    listed, whole = evaluator.result().metrics, scored(truth, [graph], Task.SGCLS, truth).metrics
    assert [(each["mR@20"], each.get("tail-mR@20")) for each in (listed, whole)] == [(100, None), (40, 0)]


def test_ap_worked_by_hand():
    """By score: right, a false alarm in an image without relations, a second claim, right. One of three is missed."""
    boxes, labels = np.array([[0, 0, 9, 9], [0, 10, 29, 19], [0, 0, 9, 8]], np.float32), np.array([0, 1, 0])

    def graph(relations, scores=None):
        return SceneGraph(VOCABULARY, boxes, labels, np.array(relations, int).reshape(-1, 3), None, scores)

    truth = [graph([[0, 1, 1], [0, 1, 1], [1, 0, 2]]), graph([]), graph([[0, 1, 1]])]
    graphs = [graph([[0, 1, 1], [2, 1, 1], [1, 0, 2]], np.array([1, 0.5, 0.25])), graph([[0, 1, 1]], np.array([0.75]))]
    result = scored(Graphs.of(VOCABULARY, truth), graphs, Task.PREDCLS)
    assert result.metrics["AP"] == pytest.approx((100 + 50) / 3)
    assert result.of(TripleAP).curve().best_threshold() == Threshold(0.25, 50, 200 / 3)


def test_ap_tells_models_apart_where_recall_is_saturated():
    boxes, pairs = np.array([[0, 0, 9, 9], [20, 0, 29, 9]], np.float32), np.array([[0, 1, 1], [1, 0, 1]])
    truth = Graphs.of(VOCABULARY, [SceneGraph(VOCABULARY, boxes, np.arange(2), pairs[:1])])
    graphs = [replace(truth[0], relations=pairs, relation_scores=np.array([0.5, other])) for other in (0.5, 0.1)]
    flat, trained = (scored(truth, [graph], Task.PREDCLS).metrics for graph in graphs)
    assert (flat["R@20"], trained["R@20"], flat["AP"], trained["AP"]) == (100, 100, 50, 100)


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task), ties=st.booleans())
def test_open_images_metrics_agree_with_their_plain_statement(seed, task, ties):
    random = np.random.default_rng(seed)
    truth = random_truth(random, 4)
    outputs = [random_output(random, graph, task, ties) for graph in truth]
    graphs = [plain_protocol.decode(VOCABULARY, *output) for output in outputs]
    expected = plain_protocol.open_images(truth, graphs)
    for ranking in (rank(*packed(outputs), per_pair=2), rank_graphs(graphs)):
        evaluator = Evaluator(truth, task, source="open_images")
        evaluator.add(np.arange(4), ranking)
        metrics = evaluator.result().metrics
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_open_images_worked_by_hand():
    """One of the two relations of predicate 1 is found. That of 2 is found as a phrase only, at precision 1/2."""
    boxes = np.array([[0, 0, 9, 9], [20, 0, 99, 99], [0, 0, 3, 3]], np.float32)
    truth = SceneGraph(VOCABULARY, boxes, np.array([0, 1, 0]), np.array([[0, 1, 1], [1, 2, 1], [0, 1, 2]]))
    relations = np.array([[0, 1, 1], [0, 2, 2], [2, 1, 2], [0, 1, 3], [0, 1, 2]])  # the last is its pair's third
    graph = replace(truth, relations=relations, relation_scores=np.array([0.5, 0.4, 0.35, 0.3, 0.2]))
    evaluator = Evaluator(Graphs.of(VOCABULARY, [truth]), Task.PREDCLS, source="open_images")
    evaluator.add(np.array([0]), rank_graphs([graph]))
    metrics = evaluator.result().metrics
    assert [metrics[name] for name in ("micro-R@50", "wmAP_rel", "wmAP_phr", "score_wtd")] == pytest.approx(
        [100 / 3, 100 / 3, 50, 40]
    )


def test_box_map_worked_by_hand():
    """Label 0 is found at once; label 1 after one false detection, so at precision one half; label 2 never."""
    boxes = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], np.float32)
    truth = Graphs.of(VOCABULARY, [SceneGraph(VOCABULARY, boxes, np.arange(3), np.array([[0, 1, 1]]))])
    found = np.array([[0, 0, 9, 4], [60, 0, 69, 9], [20, 0, 29, 9]], np.float32)
    graph = SceneGraph(VOCABULARY, found, np.array([0, 1, 1]), np.empty((0, 3), int), np.array([0.9, 0.8, 0.7]))
    assert scored(truth, [graph], Task.SGDET).metrics["mAP50"] == pytest.approx(50)
    assert scored(truth, list(truth), Task.SGDET).metrics["mAP50"] == pytest.approx(100)
    assert Evaluator(truth, Task.SGDET).result().metrics["mAP50"] == 0


def test_an_image_cannot_be_scored_twice():
    truth = random_truth(np.random.default_rng(0), 2)
    evaluator = Evaluator(truth, Task.SGCLS)
    evaluator.add(np.array([0]), rank_graphs([truth[0]]))
    with pytest.raises(ValueError, match="not added before"):
        evaluator.add(np.array([0]), rank_graphs([truth[0]]))


def test_nan_output_is_never_ranked():
    random = np.random.default_rng(0)
    batch, scores = packed([random_output(random, random_truth(random, 1)[0], Task.SGCLS, ties=False)])
    scores.predicates[0, 2] = torch.nan
    with pytest.raises(SgpError, match="NaN"):
        rank(batch, scores)


def test_debias_divides_by_frequency_and_keeps_no_relation():
    scores = Scores(torch.zeros(2, 1), torch.tensor([[0.4, 0.4, 0.2]]).log())
    log_frequency = torch.tensor([0.9, 0.08, 0.02]).log()
    assert debias(scores, log_frequency, 1).predicates.exp()[0].tolist() == pytest.approx([0.4, 0.2, 0.4])
    assert debias(scores, log_frequency, 0.5).predicates.exp()[0].tolist() == pytest.approx([0.4, 0.3, 0.3])
    assert debias(scores, log_frequency, 0) is scores


def test_what_is_kept_does_not_grow_with_the_predictions():
    """26,446 images, one with 150 boxes: a ranking has one entry a pair and 100 more, and the evaluator keeps none."""
    random = np.random.default_rng(0)
    small = random_truth(random, 1)[0]
    crowd = SceneGraph(VOCABULARY, random_boxes(random, 150), random.integers(3, size=150), np.array([[0, 1, 1]]))
    evaluator = Evaluator(Graphs.of(VOCABULARY, [crowd] + [small] * 26_445), Task.SGCLS)
    evaluator.add(np.array([1]), rank_graphs([small]))
    before = len(pickle.dumps(evaluator))

    ranking = rank(*packed([random_output(random, crowd, Task.SGCLS, ties=True)]))
    assert 150 * 149 <= len(ranking.relations) <= 150 * 149 + 100
    evaluator.add(np.array([0]), ranking)
    assert len(pickle.dumps(evaluator)) == before
    assert evaluator.result().missing == 26_444
