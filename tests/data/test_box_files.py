import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sgp.data.external.box_files import BoxFile
from sgp.data.external.input_settings import InputSettings
from sgp.data.external.label_studio_tasks import TASKS, write_tasks
from sgp.errors import SgpError
from sgp.graph import Graphs, SceneGraph, Vocabulary
from tests.data.sources import write_json

VOCABULARY = Vocabulary.of(["cat", "mat", "hat"], ["on"])
BOXES = [[20, 10, 60, 40], [100, 50, 200, 100]]
SCENE = SceneGraph(VOCABULARY, np.array(BOXES), np.array([0, 2]), np.array([[0, 1, 1]]), size=(200, 100))
TRUTH = Graphs.of(
    VOCABULARY, [replace(SCENE, image_id=str(n), file=f"test/{s}.jpg") for n, s in enumerate(["a", "007"])]
)
YOLO = "0 0.2 0.25 0.2 0.3 0.5\r\n\r\n2 0.75 0.75 0.5 0.5\r\n"


def results(image_id, categories=(1, 3), name="results.json", scale=1):
    rows = zip(categories, ([20, 10, 40, 30], [100, 50, 100, 50]), (0.5, 1), strict=True)
    write_json(
        Path(name),
        [{"image_id": image_id, "category_id": c, "bbox": [scale * x for x in b], "score": s} for c, b, s in rows],
    )
    return Path(name)


def yolo(text=YOLO):
    Path("set/labels").mkdir(parents=True, exist_ok=True)
    Path("set/labels/007.txt").write_text(text, encoding="utf-8-sig")
    return Path("set/labels")


def read(path, **settings):
    """The second image's boxes, which must be the same for evaluation and for prediction."""
    paths = {file: Path(file) for file in ("a.jpg", "007.jpg")}
    for image in paths.values():
        Image.new("RGB", (200, 100)).save(image)
    file = BoxFile(path, InputSettings(**settings))
    [(index, scored)], [(name, given)] = file.for_split(TRUTH).items(), file.for_files(paths, VOCABULARY).items()
    assert (index, name, scored.boxes.tolist()) == (1, "007.jpg", given.boxes.tolist())
    return given.boxes.tolist(), [VOCABULARY.labels[label] for label in given.labels], given.label_scores.tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda: results(7),
        lambda: results("007", (0, 2), "predictions.json"),
        yolo,
        lambda: yolo() / "007.txt",
    ],
)
def test_each_format_gives_the_same_boxes(write):
    assert read(write()) == (BOXES, ["cat", "hat"], [0.5, 1])


@pytest.mark.parametrize(
    ("first", "second", "score"),
    [
        ("0.2 0.25 0.2 0.3 1", "0.75 0.75 0.5 0.5 2", 1),  # a track's id
        ("0.2 0.25 0.2 0.3 0", "0.75 0.75 0.5 0.5 1", 1),
        ("0.2 0.25 0.2 0.3 0.5 1", "0.75 0.75 0.5 0.5 1 17", 0.5),  # a score and an id
        ("0.1 0.4 0.2 0.1 0.3 0.4", "0.5 0.5 1 0.5 1 1 0.5 1", 1),  # polygons
        ("0.1 0.4 0.2 0.1 0.3 0.4 0.5", "0.5 0.5 1 0.5 1 1 0.5 1 1", 0.5),
        ("0.1 0.4 0.2 0.1 0.3 0.4 1", "0.5 0.5 1 0.5 1 1 0.5 1 2", 1),
        ("0.1 0.4 0.2 0.1 0.3 0.4 0.5 4", "0.5 0.5 1 0.5 1 1 0.5 1 1 1", 0.5),
        ("0.2 0.25 0.2 0.3 0.2 0.2 2 0 0 0", "0.75 0.75 0.5 0.5 0.6 0.6 1 0.7 0.7 2", 1),  # key points
        ("0.2 0.25 0.2 0.3" + " 0.2 0.2 0.9" * 17 + " 0.5", "0.75 0.75 0.5 0.5" + " 0.6 0.6 0.9" * 17 + " 1", 0.5),
    ],
)
def test_every_kind_of_yolo_line_gives_its_box(first, second, score):
    assert read(yolo(f"0 {first}\n2 {second}")) == (BOXES, ["cat", "hat"], [score, 1])


@pytest.mark.parametrize(("line", "score"), [("0.5 0.5 1 0.5 1 1 0.5 1", 1), ("0.75 0.75 0.5 0.5 0.5 1", 0.5)])
def test_a_lone_yolo_line_that_ends_in_1_is_a_polygon_or_a_track(line, score):
    assert read(yolo(f"2 {line}")) == (BOXES[1:], ["hat"], [score])


def annotations(files, boxes):
    """`boxes` are an image's index and a bbox."""
    content = {
        "images": [{"id": index, "file_name": file} for index, file in enumerate(files)],
        "annotations": [{"id": n, "image_id": i, "category_id": 9, "bbox": box} for n, (i, box) in enumerate(boxes)],
        "categories": [{"id": 0, "name": "entities"}, {"id": 9, "name": "hat"}],
    }
    write_json(Path("instances.json"), content)
    return Path("instances.json")


def test_coco_annotations_name_their_own_images_and_keep_every_box():
    path = annotations(["export/007.jpg"], [(0, [20, 10, 40, 30])] * 120)
    assert read(path) == (BOXES[:1] * 120, ["hat"] * 120, [1] * 120)
    with pytest.raises(SgpError, match="none of the split's images"):  # although the split has an image 0
        BoxFile(annotations(["other.jpg"], [(0, [20, 10, 40, 30])])).for_split(TRUTH)


@pytest.mark.parametrize(
    "region",
    [
        {"bbox": [25, 5, 30, 40], "attributes": {"rotation": 90}},
        {"bbox": [], "segmentation": [[20, 40, 40, 10, 60, 40]]},
    ],
)
def test_a_turned_box_or_a_polygon_gives_the_box_around_it(region):
    content = json.loads((path := annotations(["007.jpg"], [(0, None)])).read_text())
    content["annotations"][0] |= region
    write_json(path, content)
    assert read(path)[0] == BOXES[:1]


def test_files_that_differ_only_in_suffix_or_folder_get_their_own_boxes():
    files = ["1.jpg", "1.png", "sub/1.png", "empty.jpg"]
    path = annotations(files, [(index, [index, 0, 9, 9]) for index in range(3)])
    given = BoxFile(path).for_files({file: Path(file) for file in files}, VOCABULARY)
    assert [given[file].boxes[:, 0].tolist() for file in files] == [[0], [1], [2], []]


@pytest.mark.parametrize("address", ["/data/local-files/?d=test/007.jpg", "/data/upload/3/0a1b2c3d-007.jpg"])
def test_a_label_studio_export_gives_its_boxes(address):
    write_tasks(Path(), [SCENE], VOCABULARY, "")
    [task] = json.loads(Path(TASKS).read_text())
    write_json(path := Path("export.json"), [{"annotations": task["predictions"], "data": {"image": address}}])
    Image.new("RGB", (200, 100)).save("007.jpg")
    for graph in BoxFile(path).for_split(TRUTH)[1], BoxFile(path).for_files({"x": Path("007.jpg")}, VOCABULARY)["x"]:
        assert (graph.boxes.tolist(), graph.labels.tolist(), len(graph.relations)) == (BOXES, [0, 2], 0)


def test_cocos_image_ids_are_the_stores_or_are_named_by_the_annotations():
    assert list(BoxFile(results(0)).for_split(TRUTH)) == [0]
    categories = [{"id": 17, "name": "mat"}, {"id": 90, "name": "cat"}]
    write_json(Path("names.json"), {"categories": categories, "images": [{"id": 0, "file_name": "007.jpg"}]})
    assert read(results(0, (17, 90)), names=Path("names.json"))[1] == ["mat", "cat"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "mat\nno\ncat\n"),
        ("data.yaml", "names: [mat, no, cat]"),
        ("data.yaml", "names: {0: mat, 2: cat}"),
    ],
)
def test_yolo_names_are_found_near_the_labels(name, text):
    (yolo().parent / name).write_text(text)
    assert read(yolo())[1] == ["mat", "cat"]


def test_ids_that_could_count_from_0_or_1_are_not_guessed():
    with pytest.raises(SgpError, match=r"could count from 0 or from 1: set input\.first_id to the id of 'cat'"):
        read(results(7, (1, 2)))
    assert [read(results(7, (1, 2)), first_id=first)[1] for first in (0, 1)] == [["mat", "hat"], ["cat", "mat"]]


@pytest.mark.parametrize("settings", [{"min_score": 0.6}, {"max_boxes": 1}])
def test_weak_boxes_can_be_left_out(settings):
    assert read(results(7), **settings) == (BOXES[1:], ["hat"], [1])


def test_unknown_labels_are_listed_together_or_dropped():
    (yolo().parent / "classes.txt").write_text("dog\ncow\nhat\n")
    path = yolo(YOLO + "1 0.5 0.5 0.1 0.1")
    with pytest.raises(SgpError, match=r"2 unknown labels: 'dog', 'cow'.*input\.drop_unknown=true"):
        read(path)
    assert read(path, drop_unknown=True) == (BOXES[1:], ["hat"], [1])


@pytest.mark.parametrize("line", ["0 0.1 0.1", "0 40 25 40 30", "0.5 0.2 0.2 0.1 0.1", "0 nan 0 0 0", "cat 0 0 1 1"])
def test_a_line_that_is_not_yolo_is_refused(line):
    with pytest.raises(SgpError, match=r"007\.txt, line 1 is .*class cx cy w h"):
        read(yolo(line))


def test_boxes_of_a_resized_image_are_caught_and_a_key_scales_them():
    with pytest.raises(SgpError, match=r"input\.frame=640x640"):
        read(results(7, scale=3.2))
    assert read(results(7, scale=3.2), frame="640x640")[0] == BOXES


@pytest.mark.parametrize("name", ["boxes.json", "boxes.txt"])
def test_the_graph_format_is_read_under_any_name(name):
    Path(name).write_text(json.dumps(json.loads(TRUTH[1].to_json()) | {"file": "007.jpg"}))
    assert read(Path(name)) == (BOXES, ["cat", "hat"], [1, 1])
