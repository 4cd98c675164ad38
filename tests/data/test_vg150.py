import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from scripts.make_standin import make_standin
from sgp.data.readers import vg_reference as reference
from sgp.data.store import Store
from tests.commands import sgp
from tests.data.sources import STORE, content, edited, events, notes, preprocess, refusal, write_json

SIZE_MISMATCH = "declared sizes that disagree with the image (the image wins)"


def test_the_counts_and_two_boxes_of_the_authors_cut(samples):
    store = preprocess("vg150", samples / "mini-vg")
    test = store.split("test")
    assert list(store.splits) == ["test"]
    assert [store.origin.summary["read"][kind]["test"] for kind in ("images", "boxes")] == [1_000, 9_186]
    assert (len(test), len(test.boxes), len(test.relations)) == (751, 8_175, 4_045)
    assert (store.origin.title, store.origin.comparable) == ("VG150-like", False)
    for image_id, label, box in (
        ("2339072", "bag", (113.8, 225.1, 151.9, 285.2)),
        ("2338420", "cap", (107.4, 121.6, 151.9, 145.0)),
    ):
        graph = test[test.image_ids.index(image_id)]
        assert store.vocabulary.labels[graph.labels[0]] == label
        np.testing.assert_allclose(graph.boxes[0], box, atol=0.06)


def test_only_the_released_counts_classes_and_test_ids_are_comparable(samples):
    """A full-size stand-in under the released ids and dictionary passes for the benchmark."""
    root, ids = Path("genome"), (samples / "vg150/vg150_test_image_ids.txt").read_text().split()
    make_standin(root)
    (root / "VG-SGG.h5").rename(root / "VG-SGG-with-attri.h5")
    (root / "VG-SGG-dicts.json").unlink()
    shutil.copy(samples / "vg150/VG-SGG-dicts-with-attri.json", root)
    with edited(root / "image_data.json") as rows:
        for row, image_id in zip(rows[-len(ids) :], ids, strict=True):
            row["image_id"] = int(image_id)
    store = preprocess("vg150", root)
    assert (store.origin.title, store.origin.comparable) == ("VG150", True)
    assert {name: (len(g), len(g.boxes), len(g.relations)) for name, g in store.splits.items()} == {
        "train": (57_723, 670_591, 405_860),
        "val": (5_000, 62_754, 33_203),
        "test": (26_446, 325_570, 183_642),
    }


@pytest.mark.parametrize(
    ("constant", "cause"),
    [(None, None), ("TEST_IDS_DIGEST", "other test image ids"), ("COUNTS", "5 test images (not 26,446)")],
)
def test_each_check_alone_denies_comparability(standin, monkeypatch, constant, cause):
    test = preprocess("vg150", standin).split("test")
    ids = [str(row["image_id"]) for row in json.loads((standin / "image_data.json").read_text())]
    own = {
        "TEST_IDS_DIGEST": reference.ids_digest(ids[14:]),
        "COUNTS": reference.COUNTS | {"test": reference.Counts(len(test), len(test.boxes), len(test.relations))},
    }
    for name in own.keys() - {constant}:
        monkeypatch.setattr(reference, name, own[name])
    store = preprocess("vg150", standin)
    assert store.origin.comparable == (cause is None)
    assert (cause or "comparable with published results") in notes(store)
    assert not preprocess("vg150", standin, "data.limit=100").origin.comparable


def test_val_is_the_first_tenth_or_drawn_from_the_seed():
    make_standin(root := Path("genome"), 200)
    first = preprocess("vg150", root)
    ids = [*first.split("val").image_ids, *first.split("train").image_ids]
    assert ids == sorted(ids)
    assert len(first.split("val")) == len(ids) // 10
    drawn = [preprocess("vg150", root, "data.val=random", f"seed={seed}") for seed in (0, 0, 1)]
    assert drawn[0].fingerprint == drawn[1].fingerprint
    assert len({tuple(store.split("val").image_ids) for store in (first, *drawn)}) == 3
    assert sorted([*drawn[2].split("val").image_ids, *drawn[2].split("train").image_ids]) == ids
    assert content(drawn[2])["test"] == content(first)["test"]


def test_captions_are_those_of_the_training_images_only(standin):
    with edited(standin / "region_descriptions.json") as rows:
        for row in rows:
            row["regions"] = [{"phrase": f"image\n{row['id']}"}, {"phrase": ""}]
    store = preprocess("vg150", standin)
    assert list(store.captions()) == [f"image {image_id}" for image_id in store.split("train").image_ids]


def test_merged_and_unmerged_folders_are_alike(standin):
    unmerged = preprocess("vg150", standin)
    for path in list((standin / "VG_100K_2").iterdir()):
        path.rename(standin / "VG_100K" / path.name)
    (standin / "VG_100K_2").rmdir()
    paths = Store.open(STORE, images=standin / "VG_100K").image_paths("train")  # the old store, told where they are
    merged = preprocess("vg150", standin)
    assert (merged.fingerprint, merged.image_paths("train")) == (unmerged.fingerprint, paths)


@pytest.mark.parametrize("whole_folder", [True, False])
def test_missing_images_are_named_before_any_training(standin, whole_folder):
    graphs = preprocess("vg150", standin).split("train")
    graph = next(graph for graph in graphs if graph.file.startswith("VG_100K_2/"))
    shutil.rmtree(standin / "VG_100K_2") if whole_folder else (standin / graph.file).unlink()
    assert f"train images are not in {standin} (ids {graph.image_id}" in notes(preprocess("vg150", standin))
    error = sgp("train", f"data.store={STORE}", "backbone=tiny", "logger=none", check=False).error
    assert f"are not in {standin}: {graph.image_id} ({graph.file})" in error
    assert not list(Path().rglob("*.pt"))


def test_the_image_wins_over_the_declared_size(standin):
    expected = content(preprocess("vg150", standin))
    image_id = int(expected["test"][0][0])
    with edited(standin / "image_data.json") as rows:
        next(row for row in rows if row["image_id"] == image_id).update(width=123, height=4567)
    store = preprocess("vg150", standin)
    assert content(store) == expected
    assert events(store)[SIZE_MISMATCH] == 1


def test_an_unreadable_image_is_named(standin):
    file = preprocess("vg150", standin).split("test").files[0]
    (standin / file).write_bytes(b"")
    assert f"{standin / file} cannot be read as an image" in refusal("vg150", standin)


@pytest.mark.parametrize("count", [19, 21])
def test_an_image_list_of_the_wrong_length_is_refused_with_both_counts(standin, count):
    with edited(standin / "image_data.json") as rows:
        rows[:] = [{"image_id": 1}, *rows][-count:]
    assert f"has 20 rows, but image_data.json lists {count} images" in refusal("vg150", standin)


def test_the_corrupt_images_and_the_older_id_key_shift_nothing(standin):
    expected = preprocess("vg150", standin).fingerprint
    with edited(standin / "image_data.json") as rows:
        for row in rows:
            row["id"] = row.pop("image_id")
        rows[3:3] = [{"id": image_id} for image_id in (1592, 1722, 4616, 4617)]
    assert preprocess("vg150", standin).fingerprint == expected


def test_a_mark_and_crlf_change_nothing(standin):
    expected = preprocess("vg150", standin).fingerprint
    for path in standin.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert preprocess("vg150", standin).fingerprint == expected


def test_boxes_are_decoded_as_the_references_do_and_the_test_truth_keeps_every_row():
    root = Path("genome")
    write_json(root / "VG-SGG-dicts.json", {"label_to_idx": {"b": 2, "a": 1}, "predicate_to_idx": {"on": 1}})
    write_json(root / "image_data.json", [{"image_id": n} for n in (7, 8, 9)])
    Image.new("RGB", (512, 256)).save(root / "9.jpg")
    columns = {
        "split": [2, 2, 2],
        "img_to_first_box": [0, -1, 1],
        "img_to_last_box": [0, -1, 4],
        "img_to_first_rel": [-1, -1, 0],
        "img_to_last_rel": [-1, -1, 3],
        "boxes_1024": [[5, 5, 2, 2], [12, 12, 5, 4], [100, 500, 40, 80], [100, 700, 40, 80], [2, 2, 5, 5]],
        "labels": [[1], [1], [2], [2], [1]],
        "relationships": [[1, 2], [1, 2], [3, 3], [4, 3]],
        "predicates": [[1]] * 4,
    }
    with h5py.File(root / "VG-SGG.h5", "w") as file:
        file.update(columns)
    (graph,) = preprocess("vg150", root).split("test")
    assert graph.image_id == "9"
    assert graph.boxes.tolist() == [[4.5, 5, 7, 7], [40, 230, 60, 256], [40, 255, 60, 256], [0, 0, 2.5, 2.5]]
    assert graph.labels.tolist() == [0, 1, 1, 0]
    assert graph.relations.tolist() == [[0, 1, 1], [0, 1, 1], [2, 2, 1], [3, 2, 1]]


def test_half_a_file_and_another_dictionary_are_refused(standin):
    with edited(standin / "VG-SGG-dicts.json") as dictionary:
        dictionary["label_to_idx"] = {"cat": 1}
    assert "uses class ids that its dictionary does not have" in refusal("vg150", standin)
    path = standin / "VG-SGG.h5"
    path.write_bytes(path.read_bytes()[:5000])
    assert f"{path} is not a whole file" in refusal("vg150", standin)
    path.unlink()
    assert "has no VG-SGG.h5" in refusal("vg150", standin)
