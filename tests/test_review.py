import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import sgp
from sgp.apps.review import object_discovery
from sgp.apps.review.findings import GROUPINGS
from sgp.apps.review.relation_checks import CHANGE, REMOVE, SWAP, alternatives, likely_mistakes
from sgp.data.store import Origin, Store, write_store
from sgp.graph import Graphs, SceneGraph, Vocabulary
from tests import commands

VOCABULARY = Vocabulary.of(["man", "<b>hat", "=sea", "boat"], ["wear", "on"])
WEARS, FLOATS = ([0, 1], [[0, 1, 1]]), ([3, 2], [[0, 1, 2]])


def graphs(*scenes):
    made = []
    for number, (labels, relations) in enumerate(scenes):
        boxes = np.array([[0, 0, 10, 10], [2, 2, 8, 8]], np.float32)[: len(labels)]
        rows = np.array(relations, int).reshape(-1, 3)
        made.append(SceneGraph(VOCABULARY, boxes, np.array(labels, int), rows, image_id=str(number)))
    return Graphs.of(VOCABULARY, made)


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """In the test split, image 1 has swapped ends, 2 lacks its relation, 3 lacks its sea, and 4 has a loop."""
    store = tmp_path_factory.mktemp("review") / "store.h5"
    test = graphs(WEARS, ([0, 1], [[1, 0, 1]]), ([3, 2], []), ([3], []), ([0, 1], [[0, 0, 1], [0, 1, 1]]), ([], []))
    splits = {"train": graphs(*[WEARS, FLOATS] * 20), "val": graphs(WEARS), "test": test}
    write_store(store, VOCABULARY, splits, Origin("test", "Test"))
    return store


def test_each_planted_flaw_is_the_first_of_its_check(flawed, tmp_path):
    run = sgp.train("model=frequency", "backbone=none", "logger=none", data={"store": flawed}, run_dir=tmp_path / "run")
    before = flawed.read_bytes()
    out = commands.sgp("review", f"checkpoint={run.path}", f"run_dir={tmp_path}").out
    rows = list(csv.DictReader((tmp_path / "review.csv").read_text().splitlines()))
    assert [(row["check"], row["split"], row["image_id"], row["finding"], row["entities"]) for row in rows] == [
        ("doubtful_relation", "test", "1", "<b>hat wear man", "[1, 0]"),
        ("missing_relation", "test", "2", "boat on =sea", "[0, 1]"),
        ("missing_label", "test", "3", "'=sea", "[]"),
    ]
    assert [row["action"] for row in rows[:2]] == ["Swap its ends: man wear <b>hat", "Add it"]
    assert rows[2]["note"] == "suggested by boat" and "the store has no images" in out
    page = (tmp_path / "review.html").read_text()
    assert "&lt;b&gt;hat wear man" in page and "<b>hat" not in page
    assert flawed.read_bytes() == before


def test_a_relations_alternatives_leave_out_what_is_annotated():
    p = np.array([[0.5, 0.1, 0.4], [0.2, 0.7, 0.1]])  # for the pairs (0, 1) and (1, 0)
    rows, found = alternatives(graphs(([0, 1], [[0, 1, 1], [0, 1, 1], [1, 1, 2]]))[0], p)
    assert (rows.tolist(), found.tolist()) == ([[0, 1, 1, 2]], [[0.1, 0.7, 0.4, 0.1]])
    assert alternatives(graphs(([0, 1], [[0, 1, 1], [1, 0, 1], [0, 1, 2]]))[0], p)[1][0, 1:3].tolist() == [0, 0]


def test_only_likely_mistakes_are_listed_and_a_symmetric_predicate_is_not_swapped():
    right, unsure = [0.9, 0, 0, 0], [0.2, 0.3, 0.3, 0.1]  # as given, swapped, changed, removed
    swap, change, remove = [0.01, 0.9, 0.6, 0], [0.01, 0, 0.9, 0], [0.01, 0, 0, 0.9]
    directed, symmetric = (
        [swap, change, remove, unsure, *[right] * 10],
        [[0.01, 0.9, 0, 0], [0.3, 0.4, 0, 0], right, right],
    )
    rows, actions = likely_mistakes(np.repeat([1, 2], [14, 4]), np.array(directed + symmetric))
    assert (rows.tolist(), actions.tolist()) == ([0, 1, 2], [SWAP, CHANGE, REMOVE])


def test_without_a_run_the_relations_are_left_out(flawed, tmp_path):
    review = sgp.review(data={"store": flawed}, split="test", run_dir=tmp_path)
    assert {(each.check, each.split) for each in review.findings} == {("missing_label", "test")}
    assert "needs checkpoint=RUN" in review.page.read_text()


def test_shapes_whose_boxes_were_deleted_come_back_as_regions(shapes, baseline_run, tmp_path):
    store = Store.open(shapes)
    train = store.split("train")
    bare = [replace(g, boxes=g.boxes[:1], labels=g.labels[:1], relations=g.relations[:0]) for g in train]
    write_store(
        tmp_path / "s.h5", store.vocabulary, {"train": Graphs.of(train.vocabulary, bare)}, store.origin, store.images
    )
    keys = {"data": {"store": tmp_path / "s.h5"}, "discovery": {"images": 25, "kinds": 10}, "top": 2}
    review = sgp.review(checkpoint=baseline_run, run_dir=tmp_path, **keys)
    regions = [each for each in review.findings if each.check == "unannotated_object"]
    assert max(each.image for each in regions) < 25 and review.page.read_text().count("<img") == len(review.findings)
    by_kind = {}
    for each in regions:
        centre, hidden = np.reshape(each.boxes, (2, 2)).mean(0), train[each.image].boxes[1:]
        by_kind.setdefault(each.text, []).append(((hidden[:, :2] < centre) & (centre < hidden[:, 2:])).all(1).any())
    assert any(len(hits) >= 5 and all(hits) for hits in by_kind.values())
    assert json.loads(list(csv.DictReader(review.table.read_text().splitlines()))[-1]["boxes"])


@pytest.mark.parametrize("method", GROUPINGS)
def test_planted_kinds_are_found_outside_the_boxes(method):
    """An image's left third is annotated. Its middle is background, and its right third is one of two objects."""
    random = np.random.default_rng(0)

    def image(kind):
        looks = np.repeat([0, 1, 2 + kind], 3) * np.ones((6, 1), int)
        return np.eye(8)[looks].transpose(2, 0, 1) + random.normal(0, 0.05, (8, 6, 9)), np.array([[0, 0, 1 / 3, 1]])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(object_discovery, "SEGMENTS", 2.5)
        patch.setattr(object_discovery, "CODEBOOK_IMAGES", 10)
        patch.setattr(object_discovery, "WORDS", 24)
        regions = object_discovery.find_regions((image(number % 2) for number in range(30)), random)
    np.testing.assert_allclose(np.unique(regions.boxes.round(6), axis=0) * 3, [[1, 0, 2, 3], [2, 0, 3, 3]], atol=1e-4)
    truth = np.where(regions.boxes[:, 0] < 0.5, 2, regions.images % 2)
    kinds = object_discovery.typical_regions(regions, GROUPINGS[method](regions, 8, random))
    assert all(len(set(truth[rows])) == 1 for rows in kinds) and len(kinds) <= 8


def test_images_that_boxes_cover_have_no_regions():
    covered = np.ones((4, 3, 3)), np.array([[0, 0, 1, 1]])
    assert len(object_discovery.find_regions([covered] * 2, np.random.default_rng(0)).images) == 0
