import json
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools import mask

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.graph import MAX_BOXES
from tests.commands import ROOT, sgp
from tests.data.sources import (
    LABELS,
    PREDICATES,
    STORE,
    coco_file,
    content,
    edited,
    events,
    failure,
    notes,
    preprocess,
    refusal,
    write_coco,
    write_json,
)

TRAIN, TEST = (Path("own", split, "_annotations.coco.json") for split in ("train", "test"))
BOXES = [[10, 5, 30, 20], [5, 20, 55, 40], [40, 2, 52, 12]]
TRIPLES = [("cat", "on", "mat"), ("hat", "near", "cat")]
PACKED = mask.encode(np.asfortranarray(np.pad(np.ones((15, 20), np.uint8), ((5, 28), (10, 34)))))
ID_SCHEMES = {"from 0": (0, 1, 2), "from 1": (1, 2, 3), "with gaps": (7, 0, 4)}


@pytest.mark.parametrize("ids", ID_SCHEMES.values(), ids=ID_SCHEMES)
def test_ten_images_without_a_val_split_go_from_files_to_figures(ids):
    printed = sgp("preprocess", "data=coco", f"data.root={write_coco(ids=ids)}", f"data.store={STORE}", "report=false")
    assert "The val split was cut from train" in printed.out
    splits = content(Store.open(STORE))
    assert {name: len(graphs) for name, graphs in splits.items()} == {"train": 7, "val": 1, "test": 2}
    assert sorted(graph for graphs in splits.values() for graph in graphs) == [
        (str(n), (64, 48), BOXES, TRIPLES) for n in range(10)
    ]
    options = ["model=baseline", "backbone=tiny", "trainer.epochs=10", "logger=none"]
    sgp("train", f"data.store={STORE}", *options, "run_dir=run")
    sgp("eval", "checkpoint=run", "logger=none", "report=false")
    assert json.loads(Path("run/metrics.json").read_text())["predcls"]["R@20"] == 100


def test_the_smallest_file_in_the_manual_is_enough():
    manual = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    write_json(TRAIN, json.loads(manual.split("```json")[1].split("```")[0]))
    assert content(preprocess("coco", "own")) == {"train": [("1", None, BOXES[:2], TRIPLES[:1])]}


def test_a_mark_crlf_and_other_scripts_change_nothing():
    names = {"labels": ("café", "ковёр", "帽子"), "predicates": ("sur", "près de")}
    clean = preprocess("coco", write_coco(**names))
    assert clean.split("test")[0].triples() == [("café", "sur", "ковёр"), ("帽子", "près de", "café")]
    for path in (TRAIN, TEST):
        text = json.dumps(json.loads(path.read_bytes()), indent=2, ensure_ascii=False)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert preprocess("coco", "own").fingerprint == clean.fingerprint


def test_names_that_look_alike_are_one_class():
    clean = preprocess("coco", write_coco(labels=("café", "tea cup", "hat")))
    write_json(TEST, coco_file([8, 9], labels=("cafe\u0301", "tea\xa0cup", " hat "), predicates=("on\n", "near")))
    assert preprocess("coco", "own").fingerprint == clean.fingerprint


def test_splits_may_number_their_classes_differently():
    write_coco()
    write_json(TEST, coco_file([8, 9], ids=(2, 1, 0)))
    store = preprocess("coco", "own")
    assert store.vocabulary.labels == LABELS
    assert store.split("test")[0].triples() == TRIPLES


@pytest.mark.parametrize(
    ("bbox", "stored", "event"),
    [
        ([50, 40, 30, 30], [50, 40, 64, 48], "boxes that reach outside the image (clipped)"),
        ([-5, -9, 20, 20], [0, 0, 15, 11], "boxes that reach outside the image (clipped)"),
        ([100, 100, 5, 5], [63, 47, 64, 48], "boxes under one pixel wide or high (widened to one)"),
        ([10, 5, 0, 15], [10, 5, 11, 20], "boxes under one pixel wide or high (widened to one)"),
        ([30, 20, -20, -15], [10, 5, 30, 20], "boxes of negative size (corners put in order)"),
    ],
)
def test_a_faulty_box_is_mended_and_counted(bbox, stored, event):
    write_coco()
    with edited(TEST) as file:
        file["annotations"][0]["bbox"] = bbox
    store = preprocess("coco", "own")
    assert content(store)["test"][0] == ("8", (64, 48), [stored, *BOXES[1:]], TRIPLES)
    assert store.origin.summary["events"][event] == {"test": 1}


def test_faulty_relations_have_one_rule_each_and_are_counted():
    write_coco()
    with edited(TEST) as file:
        first = file["rel_annotations"][0]
        file["rel_annotations"] += [first | {"object_id": end} for end in (80, 81, 999, 91)]  # 91 is in image 9
        file["rel_annotations"].append(first | {"image_id": 77})
    store = preprocess("coco", "own")
    assert store.split("test")[0].triples() == [*TRIPLES, ("cat", "on", "cat"), TRIPLES[0]]
    assert events(store) == {
        "relations from a box to itself (kept)": 1,
        "relations that repeat an earlier row (kept)": 1,
        "relations to a missing box (dropped)": 2,
        "relations of an image that is not listed (dropped)": 1,
    }


def crowd(file):
    file["annotations"] += [file["annotations"][0] | {"id": 1000 + n} for n in range(MAX_BOXES)]


def fractions(file):
    for box in file["annotations"]:
        box["bbox"] = [value / 64 for value in box["bbox"]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.pop("rel_annotations"), "has 6 boxes but no relations; a COCO file needs"),
        (
            lambda file: file["annotations"][1].update(bbox=[1, 2, 3]),
            "['annotations'][1]['bbox'] is [1, 2, 3], which has too few values",
        ),
        (lambda file: file["annotations"][1].pop("bbox"), "[1] has no 'bbox'; its keys are: id, image_id, category_id"),
        (lambda file: file.update(images={}), "['images'] is {}, but it should be a valid list"),
        (lambda file: file["annotations"][1].update(bbox=[1, 2, 3, float("nan")]), "finite"),
        (lambda file: file["annotations"][1].update(category_id=9), "image 8 uses category 9"),
        (lambda file: file["annotations"][1].update(id=80), "two annotations of one image have the same id"),
        (lambda file: file["rel_annotations"][0].update(predicate_id=9), "image 8 uses predicate 9"),
        (lambda file: file["categories"][1].update(id=0), "both 'cat' and 'mat'"),
        (lambda file: file["images"].append(file["images"][0]), "lists an image id twice: 8"),
        (lambda file: file["categories"][1].update(name=" "), "['categories'][1]['name']: ' ' is blank"),
        (lambda file: file["images"][0].update(id="a\0b"), "['images'][0]['id']"),
        (crowd, f"past the limit of {MAX_BOXES}"),
        (fractions, "must be in pixels"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(spoil, cause):
    write_coco()
    with edited(TEST) as file:
        spoil(file)
    assert cause in failure("coco", "own")


def test_a_folder_that_is_no_data_set_is_refused():
    assert "has no SPLIT/_annotations.coco.json" in refusal("coco", ".")
    assert "data.root=absent is not a folder" in refusal("coco", "absent")
    write_coco()
    TEST.write_bytes(TEST.read_bytes()[:100])
    assert f"{TEST} is not valid JSON" in refusal("coco", "own")


@pytest.mark.parametrize(("options", "size"), [((), (64, 48)), (("data.upright=false",), (48, 64))])
def test_boxes_refer_to_the_upright_image_unless_told_otherwise(options, size):
    write_coco()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (48, 64)).save("own/test/8.jpg", exif=exif)
    store = preprocess("coco", "own", *options)
    graph = store.split("test")[0]
    assert graph.size == store.image(graph.file).size == size


def test_annotations_without_images_train_without_a_backbone_only():
    write_json(TRAIN, coco_file(range(8)))
    assert "No images were found" in notes(preprocess("coco", "own"))
    train = ["train", f"data.store={STORE}", "model=baseline", "trainer.epochs=1", "logger=none"]
    assert "has no pixels: use backbone=none" in sgp(*train, "backbone=tiny", check=False).error
    sgp(*train, "backbone=none", "run_dir=run")
    assert "preprocess it again with data.test=0.2" in sgp("eval", "checkpoint=run", "logger=none", check=False).error


def test_reltr_relations_cite_positions_and_count_predicates_from_one():
    root, relations = Path("reltr"), {"rel_categories": ["__background__", *PREDICATES]}
    (root / "images").mkdir(parents=True)
    for split, n in (("train", 1), ("val", 2), ("test", 3)):
        file = coco_file([n], ids=(3, 1, 2))  # so the annotations' ids are not in their order
        write_json(root / f"{split}.json", {key: file[key] for key in ("images", "annotations", "categories")})
        relations[split] = {str(n): [[0, 1, 1], [2, 0, 2], [0, 3, 1]]}
        Image.effect_noise((64, 48), 50).save(root / "images" / f"{n}.jpg")
    write_json(root / "rel.json", relations)
    store = preprocess("coco", root)
    assert content(store) == {
        split: [(n, (64, 48), BOXES, TRIPLES)] for split, n in (("train", "1"), ("val", "2"), ("test", "3"))
    }
    assert store.vocabulary.predicates[1:] == PREDICATES
    assert events(store) == {"relations to a missing box (dropped)": 3}
    assert store.image_paths("val") == [root.resolve() / "images/2.jpg"]
    assert not store.origin.upright

    with edited(root / "rel.json") as file:
        del file["val"]
    assert "has no relations for val.json" in refusal("coco", root)


@pytest.mark.parametrize("box_format", ["xyxy", "cxcywh"])
def test_boxes_in_another_format_stop_preprocessing_and_a_key_reads_them(box_format):
    file, boxes = coco_file([1]), [[30, 20, 62, 46], [34, 30, 64, 48], [40, 22, 60, 44]]
    for annotation, (x1, y1, x2, y2) in zip(file["annotations"], boxes, strict=True):
        centred = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        annotation["bbox"] = centred if box_format == "cxcywh" else [x1, y1, x2, y2]
    write_coco()
    write_json(TEST, file)
    error = failure("coco", "own")
    assert "3 of 3 test boxes reach outside" in error and f"data.box_format={box_format}" in error
    assert "3 of 3 test boxes reach outside" in notes(preprocess("coco", "own", "data.force=true"))
    TRAIN.unlink()
    assert preprocess("coco", "own", f"data.box_format={box_format}").split("test").boxes.tolist() == boxes


def test_corners_that_are_read_as_sizes_are_caught_although_most_stay_in_the_image():
    file = coco_file(range(4))
    for annotation, corners in zip(file["annotations"], BOXES * 4, strict=True):
        annotation["bbox"] = [4, 4, 20, 20] if corners == BOXES[1] else corners
    write_json(TRAIN, file)
    assert "4 of 12 boxes reach outside" in failure("coco", "own")
    with edited(TRAIN) as file:
        file["annotations"][0]["bbox"] = [30, 5, 10, 10]  # no two corners, so the others are just faulty
    assert "4 of 12 boxes reach outside" in notes(preprocess("coco", "own"))


def test_relations_that_cite_positions_stop_preprocessing_and_a_key_reads_them():
    file = coco_file([1, 2])
    for row in file["rel_annotations"]:
        row.update(subject_id=row["subject_id"] % 10, object_id=row["object_id"] % 10)
    write_json(TEST, file)
    assert "set data.relation_ends=positions" in failure("coco", "own")
    assert preprocess("coco", "own", "data.relation_ends=positions").split("test")[1].triples() == TRIPLES


@pytest.mark.parametrize(
    ("names", "first"),
    [(PREDICATES, 0), (PREDICATES, 1), (("__background__", *PREDICATES), 1), (("N/A", *PREDICATES), 1)],
)
def test_a_list_of_predicates_counts_from_where_its_relations_do(names, first):
    file = coco_file([1], ids=(first, first + 1, first + 2)) | {"rel_categories": names}
    write_json(Path("maelic/mine.json"), file)
    write_json(Path("reltr/test.json"), file)
    write_json(Path("reltr/rel.json"), {"rel_categories": names, "test": {"1": [[0, 1, first], [2, 0, first + 1]]}})
    for store in preprocess("coco", "maelic", "data.annotations.test=mine.json"), preprocess("coco", "reltr"):
        assert (store.vocabulary.predicates[1:], store.split("test")[0].triples()) == (PREDICATES, TRIPLES)


@pytest.mark.parametrize(
    "change",
    [
        {"bbox": [], "segmentation": [[10, 5, 12, 5, 12, 9], [30, 20, 25, 20, 25, 15]]},
        {"bbox": None, "segmentation": {"size": [48, 64], "counts": [485, *[15, 33] * 19, 15, 1660]}},
        {"bbox": [0, 0, 0, 0], "segmentation": PACKED | {"counts": PACKED["counts"].decode()}},
        {"bbox": [12.5, 2.5, 15, 20], "attributes": {"rotation": 90}},
        {"segmentation": "unread", "attributes": []},
    ],
)
def test_an_outline_or_a_rotated_box_gives_the_upright_box_around_it(change):
    file = coco_file([1])
    file["annotations"][0] |= change
    write_json(TEST, file)
    assert preprocess("coco", "own").split("test").boxes.tolist() == BOXES


def test_boxes_without_relations_make_a_store_for_a_detector():
    write_json(TRAIN, {key: value for key, value in coco_file(range(10)).items() if key != "rel_annotations"})
    out = sgp("preprocess", "data=coco", "data.root=own", "data.test=0.2", f"data.store={STORE}").out
    store = Store.open(STORE)
    assert ([len(graphs) for graphs in store.splits.values()], store.vocabulary.predicates[1:]) == ([7, 1, 2], ())
    assert "30 boxes but no relations" in out and "rel_annotations" in out and out.endswith("model=detector\n")
    assert "Predicates (0)" in STORE.with_suffix(".report.html").read_text(encoding="utf-8")


def test_splits_that_repeat_file_names_never_get_each_others_images():
    write_json(write_coco() / "test/_annotations.coco.json", coco_file([0]))
    Image.new("RGB", (64, 48)).save("own/test/0.jpg")
    preprocess("coco", "own")
    for store in Store.open(STORE, images="own/train"), preprocess("coco", "own", "data.images=own/train"):
        assert all(len(store.image_paths(split)) for split in ("train", "val"))
        with pytest.raises(SgpError, match="1 of the 1 test images are not in"):
            store.image_paths("test")


def test_the_counts_of_the_vrd_images(samples):
    store = preprocess("coco", samples / "vrd-photos")
    assert {name: len(store.image_paths(name)) for name in store.splits} == {"train": 505, "val": 50, "test": 200}
    assert (len(store.vocabulary.labels), len(store.vocabulary.predicates) - 1) == (100, 70)
    assert events(store)["relations from a box to itself (kept)"] == 20
