"""Box metrics, on images that have no relation."""

import re
from dataclasses import replace

import numpy as np
import pytest

from sgp.data.store import Store, write_store
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import Graphs, SceneGraph, Task, Vocabulary
from sgp.reporting.results_table import write_summary
from tests.evaluation.cases import VOCABULARY
from tests.evaluation.commands import evaluate, metrics, write_graphs

BOXES = np.array([[0, 0, 9, 9], [20, 0, 29, 9]], np.float32)
RELATED = SceneGraph(VOCABULARY, BOXES, np.arange(2), np.array([[0, 1, 1]]))
UNRELATED = replace(RELATED, relations=RELATED.relations[:0])
BLANK = replace(UNRELATED, boxes=BOXES[:0], labels=RELATED.labels[:0])


@pytest.mark.parametrize(
    ("task", "name", "expected"), [(Task.SGDET, "mAP50", 100 * 13 / 101), (Task.SGCLS, "entity_accuracy", 12.5)]
)
def test_box_metrics_cover_the_images_without_a_relation(task, name, expected):
    """One image of eight is found, which reaches 13 of COCO's 101 levels of recall."""
    evaluator = Evaluator(Graphs.of(VOCABULARY, [RELATED, *[UNRELATED] * 7, BLANK]), task)
    evaluator.add(np.array([0]), rank_graphs([RELATED]))
    result = evaluator.result()
    assert (result.metrics[name], result.missing, result.metrics["R@50"]) == (pytest.approx(expected), 7, 100)


def test_an_image_may_have_more_than_100_boxes_of_one_label():
    crowd = replace(
        UNRELATED, boxes=BOXES[0] + 20 * np.arange(120, dtype=np.float32)[:, None], labels=np.zeros(120, int)
    )
    evaluator = Evaluator(Graphs.of(VOCABULARY, [crowd]), Task.SGDET)
    evaluator.add(np.array([0]), rank_graphs([crowd]))
    assert evaluator.result().metrics == {"mAP50": pytest.approx(100)}


def test_a_box_in_an_image_that_has_none_is_false():
    evaluator = Evaluator(Graphs.of(VOCABULARY, [UNRELATED, BLANK]), Task.SGDET)
    evaluator.add(np.arange(2), rank_graphs([replace(UNRELATED, label_scores=np.full(2, p)) for p in (0.5, 0.9)]))
    assert evaluator.result().metrics == {"mAP50": pytest.approx(50)}


@pytest.mark.parametrize(
    ("graph", "task", "lacks"), [(UNRELATED, Task.PREDCLS, "relation"), (BLANK, Task.SGDET, "box")]
)
def test_a_split_with_nothing_to_score_is_refused(graph, task, lacks):
    with pytest.raises(SgpError, match=f"has no.* {lacks}"):
        Evaluator(Graphs.of(VOCABULARY, [graph]), task)


def test_a_store_without_predicates_gets_metrics_tables_and_a_report(shapes, tmp_path, short_reports):
    """Every box of label 0 is given label 1, at a low score."""
    source, path, out = Store.open(shapes), tmp_path / "boxes.h5", tmp_path / "out"
    vocabulary = Vocabulary.of(source.vocabulary.labels, [])
    graphs = [replace(each, vocabulary=vocabulary, relations=each.relations[:0]) for each in source.split("test")]
    write_store(path, vocabulary, {"test": Graphs.of(vocabulary, graphs)}, source.origin, source.images)
    found = [replace(g, labels=g.labels.clip(min=1), label_scores=np.where(g.labels, 0.9, 0.1)) for g in graphs]
    keys = f"predictions={write_graphs(tmp_path / 'p.jsonl', found)}", f"data.store={path}", "report=true"
    evaluate(*keys, "task=sgcls", out=out)
    assert "Labels of the annotated boxes" in (out / "report.html").read_text()
    printed = evaluate(*keys, "task=sgdet", "logger=wandb", out=out).out

    counts, written = np.bincount(source.split("test").labels), metrics(out)
    assert written["protocol"]["images"] == 20
    for task, name, expected in (
        ("sgcls", "entity_accuracy", 1 - counts[0] / counts.sum()),
        ("sgdet", "mAP50", 1 - 1 / np.count_nonzero(counts)),
    ):
        computed = {key: value for key, value in written[task].items() if value is not None}
        assert computed.pop("node-F1") == pytest.approx(100 - 100 * counts[0] / counts.sum())
        assert computed == {name: pytest.approx(100 * expected)}
    wrong, right = vocabulary.labels[:2]
    assert written["per_label"]["sgdet"][wrong].items() >= {"boxes": counts[0], "AP50": 0, "F1": 0}.items()
    assert written["per_label"]["sgdet"][right]["AP50"] == pytest.approx(100)
    for text in (printed, *((out / name).read_text() for name in ("tables.md", "tables.tex", "report.html"))):
        words = re.sub("<[^>]*>", " ", text)
        assert re.search(rf"{right}\W+{counts[1]}\W+100\.0", words) and "R@" not in words

    table = write_summary({"mine": [out]}, tmp_path / "table").splitlines()
    assert table[-1].split() == [
        "mine",
        f"{written['sgcls']['entity_accuracy']:.1f}",
        f"{written['sgdet']['mAP50']:.1f}",
    ]
    assert "compare= needs relations" in evaluate(*keys, "task=sgdet", f"compare={out}", out=out, check=False).error
