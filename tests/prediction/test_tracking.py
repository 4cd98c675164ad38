"""`track=true`, on made-up scores whose truth is known."""

import csv
import sys

import numpy as np
import pytest

from sgp.apps.predict.tracking import Tracker
from sgp.evaluation.final_graph import Calibration
from sgp.graph import SceneGraph, Vocabulary
from tests.prediction.lines import column, read
from tests.prediction.test_video import write_video

VOCABULARY = Vocabulary.of(["cat", "dog"], ["near", "on"])
THRESHOLDS = Calibration(min_score=0.4, min_node_score=0.4)


def graph_of(corners, labels, edges, label_scores=None):
    """`edges` maps (subject, object, predicate) to a score."""
    boxes = np.hstack([corners, np.add(corners, 30)]).astype(np.float32)
    scores = np.float32([1] * len(labels) if label_scores is None else label_scores), np.float32([*edges.values()])
    return SceneGraph(VOCABULARY, boxes, np.array(labels, int), np.array([*edges], int).reshape(-1, 3), *scores)


def tracked(graphs):
    tracker = Tracker("clip", THRESHOLDS)
    finals, events = zip(*(tracker(graph, (frame, frame / 10)) for frame, graph in enumerate(graphs)), strict=True)
    return finals, [*(event for each in events for event in each), *tracker.finish()]


def test_objects_that_cross_keep_their_ids_and_an_event_has_its_true_frames():
    def frame(number):
        corners, order = np.array([[4 * number, 0], [240 - 4 * number, 8]]), [number % 2, 1 - number % 2]
        if number in (29, 30, 31):  # one hides the other
            return graph_of(corners[:1], [0], {})
        return graph_of(corners[order], order, {(*order, 1): 0.9} if 20 <= number <= 40 else {})

    finals, events = tracked(map(frame, range(60)))
    assert all(final.labels.tolist() == [0, 1] and final.fields == [{"id": 1}, {"id": 2}] for final in finals)
    assert [final.boxes[0, 0] for final in finals] == [4 * number for number in range(60)]
    assert events == [("clip", 1, "cat", "near", 2, "dog", 2.0, 4.0, 20, 40)]
    assert [bool(finals[number].triples()) for number in (19, 25, 30, 40, 52)] == [False, True, True, True, False]


def test_doubtful_labels_and_edges_do_not_flicker():
    random = np.random.default_rng(0)
    graphs = [
        graph_of([[n, 0], [n + 60, 0]], [0, int(random.random() < 0.5)], {(0, 1, 1): random.uniform(0.25, 0.55)})
        for n in range(100)
    ]
    assert len({(len(each.relations[each.triple_scores() > 0.4]), *each.labels) for each in graphs}) == 4
    assert len({(len(each.relations), *each.labels) for each in tracked(graphs)[0]}) == 1


def test_a_relation_ends_with_its_object_and_one_false_frame_is_no_event():
    both, alone = graph_of([[0, 0], [60, 0]], [0, 1], {(0, 1, 2): 0.9}), graph_of([[0, 0]], [0], {})
    false = graph_of([[0, 0], [60, 0]], [0, 1], {(0, 1, 2): 0.9, (1, 0, 1): 0.9})
    finals, events = tracked([both] * 5 + [false] + [both] * 4 + [alone] * 40 + [both] * 10)
    assert [(each.predicate, each.object_id, each.start_frame, each.end_frame) for each in events] == [
        ("on", 2, 0, 9),
        ("on", 3, 51, 59),
    ]
    assert len(finals[30].boxes) == 1


def test_frames_without_boxes_are_ordinary():
    finals, events = tracked([graph_of(np.empty((0, 2)), [], {})] * 3)
    assert [len(final.boxes) for final in finals] == [0, 0, 0] and not events


def test_each_video_has_its_own_ids_and_events(sure, image, images, out):
    for name in "a.mov", "b.mov":
        write_video(images / name, [image] * 3)
    image.save(images / "still.png")
    sure(track=True)
    *frames, still = read(out / "final.jsonl")
    assert len(frames) == 6 and "id" not in still["entities"][0]
    assert all(column(each, "id") == list(range(1, 1 + len(frames[0]["entities"]))) for each in frames)
    with (out / "events.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["file"], row["start"], row["end"]) for row in rows} == {(f"{n}.mov", "0.0", "0.2") for n in "ab"}


@pytest.mark.parametrize(("keys", "cause"), [({"resume": True}, "leave out resume"), ({}, "pip install 'trackers")])
def test_what_it_needs_is_said_before_any_work(keys, cause, predict, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "trackers", None)
    assert cause in predict(track=True, **keys, check=False).error and not out.exists()
