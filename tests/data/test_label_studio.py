import json
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import ExifTags, Image

from sgp.data.external.label_studio_tasks import SETUP, TASKS, local_files_url, write_tasks
from sgp.graph import SceneGraph, Vocabulary
from tests.data.sources import events, failure, preprocess, write_json

EXPORT = Path("project/export.json")
BOXES = [[20, 10, 60, 40], [100, 50, 200, 100]]


def box(region_id, label, x, y, width, height, kind="rectanglelabels", **value):
    value = {"x": x, "y": y, "width": width, "height": height, "rotation": 0, kind: [label]} | value
    return {"id": region_id, "type": kind, "original_width": 200, "original_height": 100, "value": value}


def region(shape, **value):
    return CAT | {"type": f"{shape}labels", "value": value | {f"{shape}labels": ["cat"]}}


def brush(mask):
    """Label Studio's code for the mask as RGBA: one literal value, and then constant runs."""
    values = np.repeat(mask.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + f"0{0:02b}{0:03b}{values[0]:08b}"
    bits += "".join(f"1{3:02b}{len(list(run)) - 1:016b}{value:08b}" for value, run in groupby(values[1:]))
    return np.packbits([int(bit) for bit in bits]).tolist()


def relation(*labels, direction="right", to_id="b"):
    return {"type": "relation", "from_id": "a", "to_id": to_id, "direction": direction, "labels": list(labels)}


CAT, MAT = box("a", "cat", 10, 10, 20, 30), box("b", "mat", 50, 50, 50, 50)


def task(image="1.png", *results, **annotation):
    return {
        "data": {"image": image},
        "annotations": [{"result": [*(results or (CAT, MAT, relation("on")))], **annotation}],
    }


def read(*tasks, files=(), options=()):
    write_json(EXPORT, list(tasks))
    for file in files:
        (EXPORT.parent / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 100)).save(EXPORT.parent / file, "PNG")
    return preprocess("label_studio", EXPORT, *options)


@pytest.mark.parametrize(("direction", "pairs"), [("right", [(0, 1)]), ("left", [(1, 0)]), ("bi", [(0, 1), (1, 0)])])
def test_a_relation_runs_as_its_arrow_does_for_each_of_its_labels(direction, pairs):
    [graph] = read(task("1.png", relation("by", "on", direction=direction), CAT, MAT)).split("train")
    assert graph.boxes.tolist() == BOXES
    assert graph.relations.tolist() == [[*pair, predicate] for predicate in (1, 2) for pair in pairs]


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/local-files/?d=project/photos/my%20cat%C3%A9.png", "photos/my caté.png"),
        ("http://localhost:8080/data/local-files/?d=C%3A%5Cwork%5Cphotos%5C1.png", "photos/1.png"),
        ("/data/upload/12/0a1b2c3d-my_cat_1.png", "photos/my cat (1).png"),
        ("/data/upload/12/0a1b2c3d-1.png", "12/0a1b2c3d-1.png"),
        ("s3://bucket/raw/my 100%25?.png", "photos/my 100%25?.png"),
        ("azure-blob://container/a%20b.png", "a%20b.png"),
        ("https://example.org/1.png?signature=a/b", "1.png"),
        ("/elsewhere/a#b%20.png", "a#b%20.png"),
    ],
)
def test_an_address_finds_its_file(address, file):
    store = read(task(address), files=[file, "photos/other.png"])
    assert store.image_paths("train") == [(EXPORT.parent / file).resolve()]


def test_images_of_one_name_are_told_apart_and_none_gets_anothers_file():
    tasks = [task(f"s3://bucket/{camera}/0.png") for camera in ("east", "west", "north")]
    store = read(*tasks, files=["west/0.png", "east/0.png"])
    found = {graph.image_id: store.image_path(graph.file) for graphs in store.splits.values() for graph in graphs}
    root = EXPORT.parent.resolve()
    assert found == {"east/0.png": root / "east/0.png", "west/0.png": root / "west/0.png", "north/0.png": None}


def test_boxes_follow_the_file_as_a_browser_shows_it():
    EXPORT.parent.mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (50, 100)).save(EXPORT.parent / "1.jpg", exif=exif)  # upright, half the size that was labelled
    assert read(task("1.jpg")).split("train")[0].boxes.tolist() == (np.array(BOXES) / 2).tolist()


@pytest.mark.parametrize(
    ("drawn", "expected"),
    [
        (box("a", "cat", 50, 10, 20, 30, rotation=90), [70, 10, 100, 50]),  # 40 x 30 pixels, about (100, 10)
        (region("polygon", points=[[10, 40], [20, 10], [30, 30]]), BOXES[0]),
        (region("ellipse", x=20, y=25, radiusX=10, radiusY=15, rotation=0), BOXES[0]),
        (region("ellipse", x=20, y=25, radiusX=10, radiusY=15, rotation=90), [25, 5, 55, 45]),
        (region("brush", format="rle", rle=brush(np.pad(np.ones((30, 40), int), ((10, 60), (20, 140))))), BOXES[0]),
    ],
)
def test_a_region_gives_the_upright_box_around_it(drawn, expected):
    [graph] = read(task("1.png", drawn, MAT, relation("on"))).split("train")
    assert (graph.boxes[0].tolist(), graph.triples()) == (expected, [("cat", "on", "mat")])


@pytest.mark.parametrize(
    ("labelled", "options", "predicates"),
    [
        (0, [], ["related to"]),
        (0, ["data.predicate=by"], ["by"]),
        (1, [], ["on"]),
        (1, ["data.predicate=by"], ["by", "on"]),
    ],
)
def test_arrows_without_a_label(labelled, options, predicates):
    [graph] = read(task("1.png", CAT, MAT, relation(), *[relation("on")] * labelled), options=options).split("train")
    assert [predicate for _, predicate, _ in graph.triples()] == predicates


def test_choices_give_the_class_unless_several_tags_could():
    bare, kind = (box("a", "cat", 10, 10, 20, 30, kind=each) | {"from_name": each} for each in ("rectangle", "choices"))
    assert read(task("1.png", bare, kind)).vocabulary.labels == ("cat",)
    write_json(EXPORT, [task("1.png", bare, kind, kind | {"from_name": "pose"})])
    assert "['choices', 'pose'] could be the class" in failure("label_studio", EXPORT)


def test_two_images_whose_tags_are_not_named_as_their_keys_are_refused():
    sides = task("1.png", CAT | {"to_name": "left"}, MAT | {"to_name": "right"})
    write_json(EXPORT, [sides | {"data": {"image": "1.png", "other": "2.png"}}])
    assert "the key 'left' for the <Image> tag" in failure("label_studio", EXPORT)


def test_other_results_of_a_region_add_no_box():
    extra = [box("a", "sleeping", 10, 10, 20, 30, kind="choices"), box("b", "", 50, 50, 50, 50, kind="rectangle")]
    separate, polygon = (
        box("b", "mat", 50, 50, 50, 50, kind="labels"),
        {"id": "c", "type": "polygonlabels", "value": {}},
    )
    store = read(task("1.png", CAT, *extra, separate, polygon, relation("on"), relation("on", to_id="c")))
    assert [(graph.boxes.tolist(), graph.triples()) for graph in store.split("train")] == [
        (BOXES, [("cat", "on", "mat")])
    ]
    assert events(store) == {
        "regions without a label or an area (dropped)": 1,
        "relations to a missing box (dropped)": 1,
    }


@pytest.mark.parametrize(("ground_truth", "kept"), [(False, "later"), (True, "earlier")])
def test_one_annotation_of_each_image_is_read(ground_truth, kept):
    later = task("1.png", CAT, MAT, relation("later"), updated_at="2025-02-01T00:00:00Z")
    earlier = task("1.png", CAT, MAT, relation("earlier"), updated_at="2025-01-01T00:00:00Z", ground_truth=ground_truth)
    predicted = {"data": {"image": "3.png"}, "annotations": [], "predictions": task()["annotations"]}
    store = read(later, earlier, task("2.png", was_cancelled=True), predicted)
    assert [graph.triples() for graph in store.split("train")] == [[("cat", kept, "mat")]]
    assert events(store)["tasks that were skipped or not annotated (dropped)"] == 2


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"image": "1.png", "label": []}, "JSON-MIN"),
        (task("1.png", box("a", "", 1, 1, 5, 5, kind="rectangle")), "has no labelled box"),
        (task("1.png", CAT, MAT, relation(), relation(), relation("on")), "data.predicate=NAME"),
        (task("1.png", CAT | {"item_index": 1}), "region a is on page 1, which its task lacks"),
        (task("1.png", region("brush", rle=[0, 0])), "a brush region that cannot be decoded"),
        (task("1.png", region("ellipse", x=1, y=1, radiusX=1)), "['value'] has no 'radiusY'"),
        (task("1.png", CAT, MAT, relation("on", direction="up")), "['result'][2]['direction'] is 'up'"),
        (task("1.png", box("a", "cat", 120, 10, 40, 30), relation("on", to_id="a")), "percentages"),
        (task() | {"data": {"left": "1.png", "right": "2.png"}}, "must name one image"),
        (task() | {"annotations": []}, "has no submitted annotation"),
    ],
)
def test_an_export_that_cannot_be_used_is_refused_with_the_cause(record, cause):
    write_json(EXPORT, [record])
    assert cause in failure("label_studio", EXPORT.parent)


def test_pre_annotations_that_are_submitted_read_back_as_the_graph():
    vocabulary = Vocabulary.of(["<cat>", 'm"at'], ["on", "under"])
    columns = np.array(BOXES, float), np.array([0, 1]), np.array([[0, 1, 1], [0, 1, 2], [1, 0, 2]])
    graph = SceneGraph(vocabulary, *columns, np.array([0.9, 0.8]), np.array([0.7, 0.2, 0.1]), size=(200, 100))
    Path("my photos").mkdir()
    draft = replace(graph.with_rows([0]), file="a&b/é 1.png")
    write_tasks(Path(), [draft], vocabulary, local_files_url(Path("my photos")))
    [written] = json.loads(Path(TASKS).read_text(encoding="utf-8"))
    assert written["data"] == {"image": "/data/local-files/?d=my%20photos/a%26b/%C3%A9%201.png"}
    setup = ElementTree.parse(SETUP)
    assert [tag.get("value") for tag in (*setup.iter("Label"), *setup.iter("Relation"))] == [
        "<cat>",
        'm"at',
        "on",
        "under",
    ]
    assert {result.get("from_name") for result in written["predictions"][0]["result"][:2]} == {
        setup.find("RectangleLabels").get("name")
    }

    [again] = read(written | {"annotations": written["predictions"]}, files=["a&b/é 1.png"]).split("train")
    assert (again.file, again.boxes.tolist(), again.triples()) == ("a&b/é 1.png", BOXES, [("<cat>", "on", 'm"at')])


def test_a_drafts_cloud_address_has_the_raw_key():
    graph = replace(read(task()).split("train")[0], file="my cat.png")
    write_tasks(Path(), [graph], graph.vocabulary, "s3://bucket/photos")
    assert json.loads(Path(TASKS).read_text())[0]["data"] == {"image": "s3://bucket/photos/my cat.png"}


def test_several_exports_are_joined_and_the_later_corrects_the_earlier():
    write_json(Path("a.json"), [task("1.png"), task("2.png")])
    write_json(Path("b.json"), [task("2.png", CAT, MAT, relation("by"))])
    write_json(Path("test.json"), [task("3.png")])
    store = preprocess("label_studio", "[a.json,b.json,test.json]")
    predicates = {graph.image_id: graph.triples()[0][1] for graphs in store.splits.values() for graph in graphs}
    assert (predicates, store.split("test").image_ids) == ({"1": "on", "2": "by", "3": "on"}, ["3"])
