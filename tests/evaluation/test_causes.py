"""Each cause of error on a graph that is small enough to work out by hand."""

import csv
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from sgp.data.store import Origin, write_store
from sgp.evaluation.causes import Cause, CauseCounts, Errors
from sgp.evaluation.diagnostics import BatchPrediction, DiagnosticsCollector
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.examples import Example, MarkedGraph, Selection
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.f1 import F1, FinalMatches
from sgp.evaluation.ranking import rank, rank_graphs
from sgp.graph import Graphs, SceneGraph, Task, Vocabulary
from tests.evaluation.cases import packed, random_output, random_truth
from tests.evaluation.commands import evaluate, metrics, write_graphs

VOCABULARY = Vocabulary.of(["man", "horse", "=hat"], ["riding", "near"])
MAN, HORSE, HAT = range(3)
RIDING, NEAR = 1, 2
THRESHOLDS = Calibration(min_score=0.5, min_node_score=0.5)


def graph(nodes, edges):
    """A node is its left side, its label and perhaps its score; boxes are 100 wide. An edge may end with a score."""
    boxes = np.array([[node[0], 0, node[0] + 99, 99] for node in nodes], np.float32)
    scores = [np.array([each[at] if len(each) > at else 1.0 for each in of]) for of, at in ((nodes, 2), (edges, 3))]
    relations = np.array([edge[:3] for edge in edges], int).reshape(-1, 3)
    return SceneGraph(VOCABULARY, boxes, np.array([node[1] for node in nodes]), relations, *scores, image_id="a")


NODES, EDGE = [(0, MAN), (200, HORSE), (400, HAT)], (0, 1, RIDING)
TRUTH = graph(NODES, [EDGE])


def errors_of(predicted, truth=TRUTH, task=Task.SGDET, calibration=THRESHOLDS):
    batch = Matcher(Graphs.of(VOCABULARY, [truth]), np.array([0]), rank_graphs([predicted]))
    return Errors.of(FinalMatches.of(batch, calibration), task)


def causes(*arguments, **keys):
    """Of the missed edges, and of the false ones."""
    errors = errors_of(*arguments, **keys)
    return [[Cause(cause).text for cause in errors.causes[errors.missed == missed]] for missed in (True, False)]


CASES = {
    "right": (NODES, [EDGE], [], []),
    "an object is not found": ([(0, MAN)], [], ["no box"], []),
    "its box is too weak": ([(0, MAN), (200, HORSE, 0.4)], [EDGE], ["no box"], []),
    "a box is on nothing": ([*NODES, (700, HORSE)], [EDGE, (0, 3, RIDING)], [], ["no box"]),
    "IoU 50/150": ([(0, MAN), (250, HORSE)], [EDGE], ["misplaced box"], ["misplaced box"]),
    "IoU 70/130": ([(0, MAN), (230, HORSE)], [EDGE], [], []),
    "IoU 10/190": ([(0, MAN), (290, HORSE)], [EDGE], ["no box"], ["no box"]),
    "a horse is called a hat": ([(0, MAN), (200, HAT)], [EDGE], ["wrong label"], ["wrong label"]),
    "misplaced and mislabelled": ([(0, MAN), (250, HAT)], [EDGE], ["no box"], ["no box"]),
    "the worse end counts": ([(0, HAT), (250, HORSE)], [EDGE], ["misplaced box"], ["misplaced box"]),
    "a second horse": ([*NODES, (210, HORSE, 0.9)], [EDGE, (0, 3, RIDING)], [], ["duplicate"]),
    "a second label has the edge": ([*NODES, (200, HAT, 0.9)], [(0, 3, RIDING)], ["duplicate"], ["duplicate"]),
    "another predicate": (NODES, [(0, 1, NEAR)], ["wrong predicate"], ["wrong predicate"]),
    "another predicate, backwards": (NODES, [(1, 0, NEAR)], ["wrong predicate"], ["wrong predicate"]),
    "backwards": (NODES, [(1, 0, RIDING)], ["wrong direction"], ["wrong direction"]),
    "both ways": (NODES, [EDGE, (1, 0, RIDING)], [], ["wrong direction"]),
    "under the threshold": (NODES, [(*EDGE, 0.4)], ["low score"], []),
    "to the hat too": (NODES, [EDGE, (0, 2, NEAR)], [], ["unrelated pair"]),
}


@pytest.mark.quick
@pytest.mark.parametrize("case", CASES)
def test_each_error_gets_its_cause(case):
    nodes, edges, missed, false = CASES[case]
    assert causes(graph(nodes, edges)) == [missed, false]


@pytest.mark.quick
def test_errors_among_overlapping_objects():
    truth = graph([(0, MAN), (10, HORSE)], [EDGE, (1, 0, RIDING)])
    predicted = graph([(0, MAN), (10, HORSE, 0.9)], [EDGE])
    assert causes(predicted, truth) == [["low score"], []]  # the right edge is not its reverse's fault
    assert causes(predicted, truth, calibration=replace(THRESHOLDS, max_overlap=0.5)) == [["duplicate"] * 2, []]
    assert causes(graph([(0, MAN), (10, MAN)], [EDGE]), truth, Task.SGCLS) == [["wrong label"] * 2, ["wrong label"]]


@pytest.mark.quick
def test_a_gain_is_the_f1_with_one_cause_mended():
    truth = graph(NODES, [EDGE, (2, 0, NEAR), (2, 1, NEAR)])
    counts = CauseCounts(Graphs.of(VOCABULARY, [truth]))
    counts.add(errors_of(graph(NODES, [EDGE, (0, 2, NEAR)]), truth), edges=2)
    gains = {name: (of.F1_gain, of.recall_gain) for name, of in counts.summary().items() if of.F1_gain}
    now = 2 * 1 / (2 + 3)
    assert gains == {
        "wrong direction": pytest.approx((100 * (2 * 2 / (2 + 3) - now), 100 / 3)),
        "low score": pytest.approx((100 * (2 * 2 / (3 + 3) - now), 100 / 3)),
    }


@pytest.mark.quick
@pytest.mark.parametrize("task", Task)
def test_the_causes_add_up_to_the_errors_and_are_those_that_are_drawn(task):
    random, calibration = np.random.default_rng(0), Calibration(0.2, max_overlap=0.7 if task == Task.SGDET else 1)
    truth, images = random_truth(random, 24, 8), random.permutation(24)[:20]  # four are never predicted
    ranking = rank(*packed([random_output(random, truth[image], task, ties=False) for image in images]))
    evaluator = Evaluator(truth, task, metrics=[F1], calibration=calibration)
    evaluator.add(images, ranking)
    right, predicted, true = evaluator.result().of(F1).edges_by_image.sum(1)
    collector = DiagnosticsCollector(truth, task, Selection(images=range(24)), calibration)
    list(collector.watch([(images, BatchPrediction(ranking))]))
    assert collector.causes.counts.sum(1).tolist() == [predicted - right, true - right] and right > 0

    examples: list[Example] = collector.examples
    drawn = np.concatenate([MarkedGraph.of(example.model, example).causes for example in examples])
    assert np.bincount(drawn).tolist() == [*collector.causes.counts.sum(0), right]


def test_the_errors_are_listed_and_the_report_opens_with_the_greatest_gain(tmp_path, short_reports):
    truth = Graphs.of(VOCABULARY, [replace(TRUTH, image_id=name) for name in "abc"])
    write_store(tmp_path / "s.h5", VOCABULARY, {"train": truth, "test": truth}, Origin("test", "Test"))
    wrong = graph([(0, MAN), (200, HAT), (400, HAT)], [(*EDGE, 0.75)])
    keys = f"predictions={write_graphs(tmp_path / 'p.jsonl', [wrong, replace(wrong, image_id='b')])}"
    for task, report in (("sgcls", False), ("sgdet", False), ("sgdet", True)):
        evaluate(keys, f"data.store={tmp_path / 's.h5'}", f"task={task}", f"report={report}", out=tmp_path)

    rows = list(csv.DictReader((tmp_path / "errors.csv").read_text().splitlines()))
    assert list(rows[1].values()) == [
        *("sgcls", "a", "", "false", "wrong label", "horse", "man", "riding", "'=hat", "0.75"),
        *("[0.0, 0.0, 99.0, 99.0]", "[200.0, 0.0, 299.0, 99.0]"),
    ]
    expected = {("missed", "wrong label"): 2, ("false", "wrong label"): 2, ("missed", "no box"): 1}
    for task in ("sgcls", "sgdet"):
        assert Counter((row["error"], row["cause"]) for row in rows if row["task"] == task) == expected
        assert all(metrics(tmp_path)["causes"][task][cause][kind] == n for (kind, cause), n in expected.items())
    page = (tmp_path / "report.html").read_text()
    opening = page.partition("<table")[0]
    assert "weakness is labelling the boxes" in opening and "from 0.0 to as much as 80.0" in opening
    assert "label more images that have “horse”" in opening
    assert 'horse</td><td data-column="Training boxes" class="number">3<' in page
