from pathlib import Path

from PIL import Image

from tests.data.sources import content, edited, events, preprocess, refusal, write_json

ROOT = Path("vrd")


def write_vrd():
    cat, mat = {"category": 0, "bbox": [5, 20, 10, 30]}, {"category": 1, "bbox": [20, 40, 5, 55]}
    rows = [{"subject": cat, "object": mat, "predicate": 0}, {"subject": mat, "object": cat, "predicate": 1}]
    write_json(ROOT / "objects.json", ["cat", "mat"])
    write_json(ROOT / "predicates.json", ["on", "under"])
    write_json(ROOT / "annotations_train.json", {"a.jpg": rows, "b.jpg": rows, "c.jpg": []})
    write_json(ROOT / "annotations_test.json", {"d.png": rows})
    return ROOT


def test_entities_are_distinct_ends_and_a_misnamed_image_is_found():
    (write_vrd() / "sg_test_images").mkdir()
    Image.new("RGB", (64, 48)).save(ROOT / "sg_test_images/d.jpg")
    store = preprocess("vrd", ROOT)
    boxes, triples = [[10, 5, 30, 20], [5, 20, 55, 40]], [("cat", "on", "mat"), ("mat", "under", "cat")]
    assert content(store)["test"] == [("d.png", (64, 48), boxes, triples)]
    assert [path.name for path in store.image_paths("test")] == ["d.jpg"]
    assert events(store) == {"images without any annotation (dropped)": 1, "images missing (annotations kept)": 2}


def test_an_id_past_the_lists_is_refused():
    with edited(write_vrd() / "annotations_test.json") as file:
        file["d.png"][0]["predicate"] = 2
    assert "d.png uses an id past the end" in refusal("vrd", ROOT)


def test_the_counts_of_the_release(samples):
    store = preprocess("vrd", samples / "vrd")
    summary = store.origin.summary
    assert summary["read"]["images"] == {"train": 3_780, "test": 955}
    assert summary["read"]["relations"] == {"train": 30_355, "test": 7_638}
    assert summary["events"]["relations from a box to itself (kept)"] == {"train": 83, "test": 26}
    assert summary["stored"]["images"] == {"train": 3_402, "val": 378, "test": 955}
    assert sum(summary["stored"]["relations"].values()) == 30_355 + 7_638
    assert store.split("test").sizes.all()
    assert store.images is None
