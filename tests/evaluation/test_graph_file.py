import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgp.data import graph_file
from sgp.data.external.input_settings import InputSettings
from sgp.data.graph_file import read_graphs
from sgp.data.preprocess.sanitize import sanitize
from sgp.data.preprocess.source import Advice, PreprocessStats
from sgp.errors import SgpError
from sgp.evaluation import predictions
from sgp.evaluation.predictions import exported, ranked, read_predictions
from sgp.evaluation.ranking import rank
from sgp.graph import UNKNOWN, Graphs, SceneGraph, Task
from tests.evaluation.cases import VOCABULARY, packed, random_output, random_truth

pytestmark = pytest.mark.quick
BOXES = np.array([[0, 0, 10, 20], [30, 5, 38.1, 9]], np.float32)
TRUTH = Graphs.of(
    VOCABULARY,
    [
        SceneGraph(VOCABULARY, BOXES, np.array([0, 2]), np.array([[0, 1, 2]]), image_id=i, size=(1000, 1000))
        for i in "678"
    ],
)
LINE = (
    '{"image_id": 7, "entities": [{"box": [0, 0, 10, 20], "label": "man", "score": 0.9}, '
    '{"box": [30, 5, 38.1, 9], "label": "café", "score": 0.8}], '
    '"relations": [{"subject": 0, "object": 1, "predicate": "has", "score": 0.61}]}'
)


def assert_is_line(graph):
    record = json.loads(graph.to_json())
    assert record["relations"][0].pop("triple_score") == pytest.approx(0.9 * 0.61 * 0.8)
    assert record == json.loads(LINE)


def read(tmp_path, text, task=Task.SGCLS, **keys):
    (tmp_path / "p.jsonl").write_bytes(text.encode())
    return list(read_predictions(tmp_path / "p.jsonl", TRUTH, task, InputSettings(**keys)))


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f"\ufeff{LINE}\r\n\r\n",
        LINE.replace('"image_id": 7', '"image_id": "7", "extra": [1]'),
        LINE.replace("0.61", '0.61, "triple_score": 0.4392'),
        LINE.replace("é", "\\u00e9"),
        LINE.replace("é", "e\u0301"),
        LINE.replace('"image_id": 7', '"image_id": 7.0'),
        LINE.replace('"object": 1', '"object": 1.0').replace("0.61", "6.1e-1"),
    ],
)
def test_a_line_reads_the_same_however_it_was_saved(tmp_path, text):
    [(image, graph)] = read(tmp_path, text, Task.SGDET)
    assert image == 1
    assert_is_line(graph)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"man"', '"Man"', "unknown label 'Man' (did you mean 'man'?)"),
        ('"has"', '"__no_relation__"', "unknown predicate '__no_relation__'"),
        ('"label": "man", ', "", "entities[0].label is missing"),
        ('"object": 1', '"object": 2', "relations[0].object is 2, not an index from 0 into the 2 entities"),
        ('"object": 1', '"object": -1', "relations[0].object"),
        ('"object": 1', '"object": 0.5', "relations[0].object"),
        ('"object": 1', '"object": true', "relations[0].object"),
        ("0.61", "NaN", '"score": NaN'),
        ("0.61", '"nan"', "relations[0].score"),
        ("0.61", "null", "relations[0].score"),
        ("0.9", "Infinity", '"score": Infinity'),
        ("0.9", "3.2", "entities[0].score"),
        ('"score": 0.61', '"confidence": 0.61', "missing required field `score`"),
        ('"relations"', '"relationships"', "missing required field `relations`"),
        ('"image_id": 7', '"image_id": 6', "image 6 is repeated from line 1"),
        ('"image_id": 7, ', "", "image_id is missing"),
        ("[30, 5, 38.1, 9]", "[30, 5, 8.1, 4]", "entities[1].box is [30.0, 5.0, 8.1, 4.0], which is not [x1, y1,"),
        ("[30, 5, 38.1, 9]", "[30, 5, 38.1]", "entities[1].box"),
        ("[30, 5, 38.1, 9]", "[60, 10, 76, 18]", "entities[1].box is none of the annotated boxes of image 7"),
        ("0.8}", '0.8}, {"box": [0, 0, 1, 1], "label": "man"}', "the 2 annotated boxes of image 7, but the line has 3"),
        pytest.param("0.8}", "0.8}" + ', {"box": [0, 0, 1, 1]}' * 499, "past the limit of 500 boxes", id="many"),
        ("0.61}]}", "0.6", "truncated"),
    ],
)
def test_a_bad_line_is_refused_with_its_number_and_cause(tmp_path, old, new, cause):
    with pytest.raises(SgpError, match=r"p\.jsonl, line 3: ") as error:
        read(tmp_path, LINE.replace(": 7", ": 6") + "\n\n" + LINE.replace(old, new) + "\n")
    assert cause in str(error.value)


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_file, "MAX_LINE", 100)
    with pytest.raises(SgpError, match="line 1: longer than the limit of 100 characters"):
        read(tmp_path, LINE)


def test_other_images_are_counted_and_a_file_of_nothing_else_is_refused(tmp_path, caplog):
    other = LINE.replace(": 7", ": 70")
    assert [image for image, _ in read(tmp_path, f"{other}\n{LINE}")] == [1]
    assert "1 images are not in the split" in caplog.text
    with pytest.raises(SgpError, match="none of the split's images: its ids are 70, and the split's are 6, 7, 8"):
        read(tmp_path, other)


def test_annotated_boxes_may_come_in_another_order(tmp_path):
    record = json.loads(LINE)
    record["entities"].reverse()
    record["relations"][0].update(subject=1, object=0)
    [(_, graph)] = read(tmp_path, json.dumps(record))
    assert_is_line(graph)


@pytest.mark.parametrize("task", [Task.PREDCLS, Task.SGCLS])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_sources_own_boxes_are_accepted_where_preprocessing_changed_them(task, order):
    boxes = np.array([[-50, 5, 10, 20], [90, 40, 300, 90], [30, 5, 30, 9]], np.float32)
    source = SceneGraph(VOCABULARY, boxes, np.arange(3), np.array([[0, 1, 2]]), size=(100, 50))
    [stored] = sanitize(Graphs.of(VOCABULARY, [source]), "test", PreprocessStats(), Advice())
    relations = np.array([[order.index(0), order.index(1), 2]])
    guess = replace(source, boxes=boxes[order], labels=np.array(order), relations=relations)
    graph = predictions.for_task(guess, stored, task, Counter())
    assert (graph.boxes.tolist(), graph.relations.tolist()) == (stored.boxes.tolist(), [[0, 1, 2]])


def test_predcls_uses_the_annotated_labels_with_a_score_of_one(tmp_path, caplog):
    [(_, graph)] = read(tmp_path, LINE.replace('"man"', '"shirt"'), Task.PREDCLS)
    assert graph.labels.tolist() == [0, 2]
    assert graph.label_scores is None
    assert "in 1 images, labels differ" in caplog.text


def test_a_file_of_boxes_needs_nothing_else(tmp_path):
    path = tmp_path / "boxes.jsonl"
    path.write_text('{"file": "a.jpg", "entities": [{"box": [1, 2, 3, 4]}, {"box": [0, 0, 5, 5], "label": "shirt"}]}')
    [(number, graph)] = read_graphs(path, VOCABULARY, relations=False)
    assert (number, graph.file, graph.image_id, graph.label_scores) == (1, "a.jpg", "", None)
    assert graph.labels.tolist() == [UNKNOWN, 1]
    assert graph.boxes.tolist() == [[1, 2, 3, 4], [0, 0, 5, 5]]


@pytest.mark.parametrize(
    ("image_id", "written"), [("12", 12), ("0", 0), ("007", "007"), ("a.jpg", "a.jpg"), ("٣", "٣")]
)
def test_only_ids_that_survive_as_integers_are_written_so(image_id, written):
    assert json.loads(replace(TRUTH[0], image_id=image_id).to_json())["image_id"] == written


def test_a_repeated_relation_counts_once_with_its_best_score(tmp_path):
    repeat = '{"subject": 0, "object": 1, "predicate": "has", "score": 0.7}'
    [(_, ranking)] = ranked(read(tmp_path, LINE.replace("0.61}", f"0.61}}, {repeat}")))
    assert ranking.relation_scores.tolist() == pytest.approx([0.7])


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), task=st.sampled_from(Task), ties=st.booleans())
def test_an_export_in_any_order_ranks_as_the_model_did(tmp_path_factory, seed, task, ties):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("export") / "p.jsonl"
    truth = random_truth(random, 4)
    ranking = rank(*packed([random_output(random, graph, task, ties) for graph in truth]))
    list(exported([(np.arange(4), ranking)], truth, path))

    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for record in records:
        random.shuffle(record["relations"])
    path.write_text("\n".join(map(json.dumps, records)))
    [(_, again)] = ranked(read_predictions(path, truth, task))
    for column in ("relation_starts", "relations", "relation_scores", "best", "labels", "label_scores", "boxes"):
        np.testing.assert_array_equal(getattr(again, column), getattr(ranking, column))


def test_a_file_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(predictions, "ROWS_AT_ONCE", 3)
    (tmp_path / "p.jsonl").write_text(f"{LINE}\nnot read yet", encoding="utf-8")
    batches = iter(ranked(read_predictions(tmp_path / "p.jsonl", TRUTH, Task.SGCLS)))
    assert next(batches)[0].tolist() == [1]
    with pytest.raises(SgpError, match="line 2"):
        next(batches)


UNKNOWN_LINES = "\n".join(
    [LINE.replace('"man"', '"dog"'), LINE.replace(": 7", ": 6"), LINE.replace(": 7", ": 8").replace('"has"', '"eats"')]
)


def test_unknown_names_are_listed_together(tmp_path):
    with pytest.raises(SgpError, match=r"line 1 and later: 2 unknown labels: 'dog', 'cow'; unknown predicate 'eats'"):
        read(tmp_path, UNKNOWN_LINES.replace('"man"', '"cow"', 1))


@pytest.mark.parametrize(
    ("task", "labels", "relations"), [("sgdet", [2], 0), ("sgcls", [1, 2], 0), ("predcls", [0, 2], 1)]
)
def test_a_key_drops_unknown_names_and_earns_nothing_for_them(tmp_path, task, labels, relations):
    first, second, third = (graph for _, graph in read(tmp_path, UNKNOWN_LINES, Task(task), drop_unknown=True))
    assert (first.labels.tolist(), len(first.relations)) == (labels, relations)
    assert (len(second.relations), len(third.relations), len(third.boxes)) == (1, 0, 2)


def scaled(factor):
    record = json.loads(LINE)
    for entity in record["entities"]:
        entity["box"] = [factor * value for value in entity["box"]]
    return json.dumps(record)


@pytest.mark.parametrize(("factor", "frame"), [(0.6, "600x1000"), (0.001, "fractions")])
def test_sgdet_boxes_in_another_frame_are_caught_although_they_lie_in_the_image(tmp_path, factor, frame):
    with pytest.raises(SgpError, match=f"not in pixels of the image.*input.frame=({frame}|592x592|640x640)"):
        read(tmp_path, scaled(factor), Task.SGDET)
    [(_, graph)] = read(tmp_path, scaled(factor), Task.SGDET, frame=frame)
    np.testing.assert_allclose(graph.boxes, BOXES)


def test_sgdet_boxes_outside_the_image_are_refused_unless_the_frame_is_stated(tmp_path):
    with pytest.raises(SgpError, match="2 of 2 reach outside it"):
        read(tmp_path, scaled(77), Task.SGDET)
    assert len(read(tmp_path, scaled(77), Task.SGDET, frame="pixels")) == 1


def test_tangs_predictions_are_matched_by_file_and_by_name(tmp_path):
    info = {"idx_to_files": ["/x/9.jpg", "/x/7.jpg"], "ind_to_classes": ["__background__", "café", "man"]}
    (tmp_path / "custom_data_info.json").write_text(
        json.dumps(info | {"ind_to_predicates": ["__background__", "has", "on"]})
    )
    entry = {"bbox": (0.6 * BOXES).tolist(), "bbox_labels": [2, 1], "bbox_scores": [0.9, 0.8], "rel_pairs": [[0, 1]]}
    entry |= {"rel_labels": [1], "rel_scores": [0.6], "rel_all_scores": [[0.1, 0.6, 0.3]]}
    (path := tmp_path / "custom_prediction.json").write_text(json.dumps({"0": entry, "1": entry}))
    [(image, graph)] = read_predictions(path, TRUTH, Task.SGDET)
    assert (image, graph.triples()) == (1, [("man", "has", "café")])
    assert graph.relation_scores.tolist() == pytest.approx([0.6, 0.3])
    np.testing.assert_allclose(graph.boxes, BOXES)
    path.write_text(json.dumps({"1": entry | {"rel_pairs": [[0, 2]]}}))
    with pytest.raises(SgpError, match="rel_pairs cites a box"):
        list(read_predictions(path, TRUTH, Task.SGDET))
