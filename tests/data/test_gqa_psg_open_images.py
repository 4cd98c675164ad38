"""GQA, PSG and Open Images."""

from pathlib import Path

import pytest
from PIL import Image

from tests.data.sources import content, edited, events, failure, notes, preprocess, write_json

ROOT = Path("source")
BOXES = [[20, 10, 60, 40], [100, 50, 200, 100]]
HEADER = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"
CAT, MAT = "0.1,0.3,0.1,0.4", "0.5,1,0.5,1"


def gqa_scene(first="cat", predicate="on", target="9"):
    objects = {
        "1": {"name": "ant", "x": 0, "y": 0, "w": 5, "h": 5, "relations": [{"name": "on", "object": "9"}]},
        "8": {"name": first, "x": 20, "y": 10, "w": 40, "h": 30, "relations": [{"name": predicate, "object": target}]},
        "9": {"name": "mat", "x": 100, "y": 50, "w": 100, "h": 50, "relations": []},
    }
    return {"width": 200, "height": 100, "objects": objects}


def write_gqa():
    train = {"1": gqa_scene(), "2": gqa_scene(predicate="by"), "3": gqa_scene(), "4": {"objects": {}}}
    del train["3"]["objects"]["1"]
    write_json(ROOT / "train_sceneGraphs.json", train)
    write_json(ROOT / "val_sceneGraphs.json", {str(n): gqa_scene("ant", "by") for n in range(5, 9)})
    return ROOT


def write_psg():
    annotations = [{"bbox": BOXES[0], "category_id": 0}, {"bbox": [100, 50, 100, 50], "bbox_mode": 1, "category_id": 1}]
    image = {"width": 200, "height": 100, "annotations": annotations, "relations": [[0, 1, 0]]}
    classes = {"thing_classes": ["cat"], "stuff_classes": ["mat"], "predicate_classes": ["on"]}
    data = [image | {"image_id": str(n), "file_name": f"val2017/{n}.jpg"} for n in range(3)]
    write_json(ROOT / "psg.json", {"data": data, **classes, "test_image_ids": [2]})
    return ROOT


def write_open_images(*rows, name="oidv6-train-annotations-vrd.csv"):
    ROOT.mkdir(exist_ok=True)
    rows = rows or [f"{n},/m/1,/m/2,{CAT},{MAT},on" for n in "abc"]
    (ROOT / name).write_text("\r\n".join([HEADER, *rows, ""]), encoding="utf-8-sig")
    (ROOT / "oidv6-class-descriptions.csv").write_text('LabelName,DisplayName\n/m/1,"cat, tame"\n/m/2,mat\n/m/3,mat\n')
    return ROOT


def save_image(file):
    (ROOT / file).parent.mkdir(parents=True)
    Image.new("RGB", (200, 100)).save(ROOT / file)


def test_gqas_commonest_classes_are_those_of_train():
    store = preprocess("gqa", write_gqa(), "data.labels=2", "data.predicates=1")
    assert (store.vocabulary.labels, store.vocabulary.predicates[1:]) == (("cat", "mat"), ("on",))
    assert content(store)["train"][:2] == [
        ("1", (200, 100), BOXES, [("cat", "on", "mat")]),
        ("2", (200, 100), BOXES, []),
    ]
    assert store.origin.summary["events"]["boxes of a rarer label (dropped)"] == {"train": 2, "val": 8}


def test_a_lone_gqa_split_is_read_with_its_images_and_a_dangling_relation_is_dropped():
    write_json(ROOT / "val_sceneGraphs.json", {"1": gqa_scene(target="77")})
    save_image("images/1.jpg")
    store = preprocess("gqa", ROOT)
    assert [graph.triples() for graph in store.split("val")] == [[("ant", "on", "mat")]]
    assert store.image_paths("val") == [ROOT.resolve() / "images/1.jpg"]
    assert events(store) == {"relations to a missing box (dropped)": 1}


def test_psg_honours_the_box_mode_and_the_test_ids():
    save_image("coco/val2017/2.jpg")
    store = preprocess("psg", write_psg())
    assert content(store)["test"] == [("2", (200, 100), BOXES, [("cat", "on", "mat")])]
    assert len(store.image_paths("test")) == 1
    with edited(ROOT / "psg.json") as file:
        file["data"][1]["relations"] = [[0, 1, 1]]
    assert "image 1 uses an id past the end of the class lists" in failure("psg", ROOT / "psg.json")


def test_open_images_rows_are_joined_by_image_and_by_entity():
    rows = [f"a,/m/1,/m/2,{CAT},{MAT},on", f"b,/m/1,/m/9,{CAT},{MAT},at", "", f"a,/m/3,/m/1,{MAT},{CAT},under"]
    write_open_images(*rows, f"c,/m/1,/m/8,{CAT},{CAT},is", name="challenge-2019-validation-vrd.csv")
    (ROOT / "challenge-2019-validation-vrd-bbox.csv").write_text("ImageID,LabelName\n")
    save_image("validation/a.jpg")
    assert "1 labels have no name in" in failure("open_images", ROOT)
    store = preprocess("open_images", ROOT, "data.force=true")
    first, second = content(store)["val"]
    triples = [("cat, tame", "on", "mat (/m/2)"), ("mat (/m/3)", "under", "cat, tame")]
    assert first == ("a", (200, 100), [*BOXES, BOXES[1]], triples)
    assert (second[1], second[2][1], second[3]) == (None, [512, 512, 1024, 1024], [("cat, tame", "at", "/m/9")])
    assert "(/m/9)" in notes(store)
    assert store.origin.source == "open_images"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"a,/m/1,/m/2,20,60,10,40,{MAT},on", "line 2: ['XMin1'] is '20', but it should be less than or equal to 2"),
        (f"a,/m/1,/m/2,{CAT},on", "line 2 has 8 values, but the header has 12"),
        ("a,/m/1,/m/2,0.4,0.1,0.6,0.3,0.5,0.1,1,0.4,on", "XMin, XMax, YMin, YMax"),
        (f"a,/m/1,/m/2,{CAT},{CAT},is", "are attributes"),
    ],
)
def test_open_images_rows_that_cannot_be_used_are_refused(row, cause):
    assert cause in failure("open_images", write_open_images(row))


@pytest.mark.parametrize(("source", "write"), [("gqa", write_gqa), ("open_images", write_open_images)])
def test_a_test_split_is_cut_on_request(source, write):
    assert "data.test=0.2 cuts one" in notes(preprocess(source, write()))
    assert len(preprocess(source, ROOT, "data.test=0.3").split("test")) == 1


@pytest.mark.parametrize("source", ["coco", "label_studio", "vg150", "vg_raw", "gqa", "psg", "vrd"])
def test_a_folder_in_another_layout_gets_its_content_and_the_right_reader(source):
    error = failure(source, write_open_images())
    assert "It holds oidv6-class-descriptions.csv, oidv6-train-annotations-vrd.csv" in error
    assert f"is read by data=open_images data.root={ROOT}" in error


def test_a_folder_in_no_known_layout_gets_the_list_of_layouts(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "data=psg (psg*.json)" in failure("gqa", tmp_path / "empty")
