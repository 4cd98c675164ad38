"""Small inputs that imitate real files and public bug reports. Each folder's case.json has its command."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.commands import sgp
from tests.data.sources import edited, events, notes, preprocess

BOXES = [[40, 20, 80, 60], [20, 60, 140, 110], [150, 70, 180, 100]]
TRIPLES = [("kettle", "on", "stove"), ("mug", "beside", "stove")]
DESK = [[20, 10, 60, 50], [10, 50, 150, 100], [100, 30, 140, 50]]
FOUR = {"train": 2, "val": 1, "test": 1}


@pytest.fixture
def case(samples):
    def enter(name, *options):
        """Copy a case here, do its setup, and run its command. A `preprocess` gives its store."""
        shutil.copytree(samples / "user-cases" / name, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
        Path().chmod(0o755)
        description = json.loads(Path("case.json").read_text())
        for line in description.get("setup", ()):
            sgp(*shlex.split(line))
        command, *keys = shlex.split(description["command"])
        if command != "preprocess" or "check=False" in options:
            return sgp(command, *keys, *(each for each in options if each != "check=False"), check=False)
        own = [key for key in keys[1:] if not key.startswith(("data.store", "data.root"))]
        [root] = [key.removeprefix("data.root=") for key in keys if key.startswith("data.root=")]
        return preprocess(keys[0].removeprefix("data="), root, *own, *options)

    return enter


def graphs(store):
    return [graph for split in store.splits.values() for graph in split]


def sizes(store):
    return {name: len(split) for name, split in store.splits.items()}


def ids(store):
    return {name: list(split.image_ids) for name, split in store.splits.items()}


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("coco-one-file-a-split", (), FOUR),
        ("coco-predicates-as-names", (), FOUR),
        ("roboflow-supercategory", (), FOUR),
        ("reltr-predicates-from-0", (), FOUR),
        ("reltr-annotation-ids", ("data.relation_ends=ids",), FOUR),
        ("vrd-test-only", (), {"test": 1}),
        ("raw-own-classes", (), {"train": 6, "val": 1, "test": 3}),
        ("format-open-images", (), {"val": 1}),
    ],
)
def test_the_kitchen_scene_is_read(case, name, options, counts):
    store = case(name, *options)
    assert sizes(store) == counts
    assert sorted(store.vocabulary.labels) == ["kettle", "mug", "stove"]
    assert sorted(store.vocabulary.predicates[1:]) == ["beside", "on"]
    assert all((graph.boxes.tolist(), graph.triples()) == (BOXES, TRIPLES) for graph in graphs(store))
    if name == "format-open-images":
        assert events(store) == {"attribute rows, whose predicate is `is` (dropped)": 1}


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("h5-corner-boxes", ["boxes have values past 1024", "data.box_format=xyxy"]),
        ("reltr-annotation-ids", ["5 of 8 relations", "seem to cite annotation ids", "data.relation_ends=ids"]),
        ("eval-boxes-in-resized-frame", ["not in pixels of the image", "input.frame=600x1000"]),
    ],
)
def test_a_misreading_is_refused_with_the_key_that_helps(case, name, causes):
    error = case(name, "check=False").error
    assert [cause for cause in causes if cause not in error] == []


def test_gqa(case):
    store = case("format-gqa")
    sideways = [("kettle", "to the left of", "mug"), ("mug", "to the right of", "kettle")]
    assert sizes(store) == {"train": 2, "val": 1}
    assert all((g.boxes.tolist(), sorted(g.triples())) == (BOXES, sorted(TRIPLES + sideways)) for g in graphs(store))


def test_psg(case):
    store = case("format-psg")
    read = store.origin.summary["read"]
    assert [list(read[kind].values()) for kind in ("images", "boxes", "relations")] == [[3, 1], [9, 3], [4, 2]]
    triples = [(subject, predicate, "worktop") for subject, predicate, _ in TRIPLES]
    assert {g.image_id: g.triples() for g in graphs(store)} == {"11": triples, "12": triples, "13": [], "14": triples}
    assert store.split("test")[0].boxes.tolist() == BOXES
    assert "not PSG's mask protocol" in notes(store)


def test_label_studio(case):
    store = case("format-label-studio")
    [graph] = graphs(store)
    assert (graph.file, graph.boxes.tolist(), graph.triples()) == (
        "7.png",
        BOXES,
        [*TRIPLES, ("stove", "beside", "mug")],
    )
    assert events(store) == {"relations without a label (dropped)": 1}


@pytest.mark.parametrize(
    ("name", "images", "predicate"),
    [
        ("ls-polygons", 3, "on"),
        ("ls-multi-page", 3, "on"),
        ("ls-choices-as-label", 3, "on"),
        ("ls-target-storage", 3, "on"),
        ("ls-unlabelled-relations", 3, "related to"),
        ("ls-uploaded-twice", 5, "on"),
        ("ls-test-also-train", 5, "on"),
    ],
)
def test_the_desk_scene_is_read_once_for_each_image(case, name, images, predicate):
    store, triples = case(name), [("lamp", predicate, "desk"), ("book", predicate, "desk")]
    assert sorted(path.name for split in store.splits for path in store.image_paths(split)) == [
        f"{n + 1}.png" for n in range(images)
    ]
    assert [(graph.boxes.tolist(), graph.triples()) for graph in graphs(store)] == [(DESK, triples)] * images
    if name == "ls-test-also-train":
        assert (ids(store)["test"], events(store)["images that test repeats (left out)"]) == (["4", "5"], 2)
    if name == "ls-uploaded-twice":
        assert events(store)["further annotations of an image (the ground truth or the latest is kept)"] == 1


def test_each_image_of_a_task_gets_its_own_boxes(case):
    read = {graph.file: (graph.boxes.tolist(), len(graph.relations)) for graph in graphs(case("ls-two-images"))}
    side = [[10, 10, 40, 40], [5, 40, 90, 70]]
    assert read == {f"{n}.png": (DESK, 2) for n in "123"} | {f"{n}-side.png": (side, 1) for n in "123"}


def test_cvats_rotated_boxes(case):
    assert [graph.boxes[0].tolist() for graph in graphs(case("cvat-rotated-boxes"))] == [[35, 10, 45, 50]] * 3


@pytest.mark.parametrize(
    ("name", "advice"), [("coco-boxes-only", "rel_annotations"), ("ls-polygons-no-relations", "<Relations>")]
)
def test_a_source_without_relations_says_how_to_add_them(case, name, advice):
    store = case(name)
    assert "trains only model=detector" in notes(store) and advice in notes(store)
    assert "val" in store.splits and store.vocabulary.predicates[1:] == ()


def test_corner_boxes_in_an_h5_file(case):
    store = case("h5-corner-boxes", "data.box_format=xyxy")
    assert [graph.boxes.tolist() for graph in graphs(store)] == [(8 * np.array(BOXES)).tolist()] * 4


@pytest.mark.parametrize(("name", "first", "suffix"), [("h5-file-name", 0, "jpg"), ("h5-png-pictures", 1, "png")])
def test_an_h5_files_own_image_files(case, name, first, suffix):
    files = {graph.image_id: graph.file for graph in graphs(case(name))}
    assert files == {str(first + n): f"images/{n + 1}.{suffix}" for n in range(4)}


def test_an_own_image_may_have_an_id_that_is_corrupt_in_visual_genome(case):
    store = case("h5-own-id-1592")
    assert ids(store) == {"train": ["1591", "1592"], "val": ["1590"], "test": ["1593"]}
    assert [graph.triples() for graph in graphs(store)] == [TRIPLES] * 4


def test_split_rel_wins_unless_the_other_array_is_named(case):
    assert ids(case("h5-split-rel")) == {"train": ["4", "5", "6"], "val": ["3"], "test": ["1", "2"]}
    assert ids(preprocess("vg150", "data", "data.split_array=split"))["test"] == ["4", "5", "6"]


def test_own_names_in_the_raw_layout_stay_as_they_are(case):
    assert graphs(case("raw-names-mangled"))[0].triples()[0] == ("hot_kettle", "on_top_of", "Küche")


def test_own_small_boxes_in_the_raw_layout_are_kept(case):
    store = case("raw-small-boxes")
    assert [(len(graph.boxes), graph.triples()) for graph in graphs(store)] == [(3, TRIPLES)] * 10


def test_reltrs_placeholder_is_dropped(case):
    store = case("reltr-dummy-triple")
    assert {graph.image_id: graph.triples() for graph in graphs(store)} == dict.fromkeys("134", TRIPLES) | {"2": []}
    assert events(store)["placeholder relations [0, 0, 0] (dropped)"] == 1
    assert store.vocabulary.predicates[1:] == ("on", "beside")


@pytest.mark.parametrize(("name", "scores"), [("boxes-coco-results", [0.9, 0.8, 0.002]), ("boxes-yolo-txt", [1, 1, 1])])
def test_a_detectors_output_gives_the_boxes_to_predict_on(case, name, scores):
    assert case(name, "drawings=none", "label_studio=true").status == 0
    graph = json.loads(Path("graphs/graphs.jsonl").read_text())
    entities = [
        {"box": b, "label": n, "score": pytest.approx(s)}
        for b, n, s in zip(BOXES, ("kettle", "stove", "mug"), scores, strict=True)
    ]
    assert (graph["file"], graph["entities"]) == ("7.png", entities)
    [task] = json.loads(Path("graphs/label_studio.json").read_text())
    assert task["data"]["image"] == "/data/local-files/?d=photos/7.png"
    assert task["predictions"][0]["result"][0]["value"]["x"] == 20


@pytest.mark.parametrize(
    ("name", "options"), [("format-tang-predictions", ()), ("eval-boxes-in-resized-frame", ("input.frame=600x1000",))]
)
def test_predictions_in_a_resized_image_are_scaled_back(case, name, options):
    assert case(name, *options).status == 0
    assert json.loads(Path("scores/metrics.json").read_text())["sgdet"]["R@20"] == 100


def test_a_run_is_scored_on_stores_with_its_classes_in_another_order_or_fewer(case):
    assert case("eval-other-order").status == 0
    with edited(Path("later/test/_annotations.coco.json")) as file:
        del file["rel_categories"][0], file["rel_annotations"][1], file["categories"][0], file["annotations"][2]
    sgp("preprocess", "data=coco", "data.root=later", "data.store=fewer/later.h5", "report=false")
    sgp("eval", "checkpoint=run", "data.store=fewer/later.h5", "report=false", "logger=none")
    results = [
        json.loads((folder / "metrics.json").read_text()) for folder in sorted(Path("run").glob("eval-test-later*"))
    ]
    assert [(each["predcls"]["R@20"], each["predcls"]["mR@20"]) for each in results] == [(100, 100)] * 2
    assert [each["protocol"]["predicates"] for each in results] == [2, 1]


def test_a_detectors_output_gives_the_boxes_of_sgdet(case):
    case("boxes-yolo-txt", "drawings=none")
    Path("labels/7.txt").rename("labels/4.txt")
    sgp("eval", "checkpoint=run", "task=sgdet", "boxes=labels", "report=false", "logger=none")
    [path] = Path("run").glob("*/metrics.json")
    assert json.loads(path.read_text())["sgdet"]["R@20"] == 100
