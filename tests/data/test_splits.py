"""Copies share a split, and an image keeps its split."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy.cluster.hierarchy import DisjointSet

from sgp.data.preprocess import copies
from sgp.data.store import Store
from tests.data.sources import STORE, coco_file, edited, events, failure, notes, preprocess, write_coco, write_json
from tests.data.test_label_studio import CAT, MAT, box, relation, task

FRAMES = {
    "a.png": lambda image: image,
    "brighter.png": lambda image: ImageEnhance.Brightness(image).enhance(1.06),
    "smaller.jpg": lambda image: image.resize((100, 50)),
    "shifted.jpg": lambda image: image.crop((4, 2, 200, 100)),
}


def photograph(seed):
    colours = np.random.default_rng(seed).integers(220, size=(6, 8, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((200, 100), Image.Resampling.BICUBIC)


def label(images, export="export.json", **annotation):
    """Save images by path, and write an export in which each has boxes of its own."""
    for file, image in images.items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        image.save(file, quality=60)
    cats = {file: box("a", "cat", 10, 10, 5 + np.mean(image) / 10, 30) for file, image in images.items()}
    write_json(Path(export), [task(file, cat, MAT, relation("on"), **annotation) for file, cat in cats.items()])
    return export


def folder(name, seeds):
    return {f"{name}/{number}.png": photograph(seed) for number, seed in enumerate(seeds)}


def split_of(store):
    return {file: name for name, graphs in store.splits.items() for file in graphs.files}


def read(root, *options):
    return preprocess("label_studio", root, "data.test=0.2", *options)


def as_an_older_release_dealt(test):
    """Leave a store whose test split is the given files."""
    with edited(Path("export.json")) as tasks:
        write_json(Path("old-test.json"), [each for each in tasks if each["data"]["image"] in test])
        write_json(Path("old.json"), [each for each in tasks if each["data"]["image"] not in test])
    preprocess("label_studio", "[old.json,old-test.json]", "data.published=true")
    with h5py.File(STORE, "r+") as file:
        file.attrs["origin"] = file.attrs["origin"].replace(', "test_share": null', "")


def test_near_copies_share_a_split_although_the_earlier_store_parted_them():
    frames = {f"{seed}/{name}": change(photograph(seed)) for seed in range(20) for name, change in FRAMES.items()}
    label(frames)
    as_an_older_release_dealt({f"{seed}/a.png" for seed in range(16)})
    for _ in ("after the older store", "afresh"):
        store = read("export.json")
        splits = split_of(store)
        assert [len({splits[f"{seed}/{name}"] for name in FRAMES}) for seed in range(20)] == [1] * 20
        assert 12 <= len(store.split("test")) <= 20 and 4 <= len(store.split("val")) <= 8
        assert events(store)["groups that those copies form"] == 20
        STORE.unlink()


@pytest.mark.parametrize("earlier", ["replaced", "beside", "named", "older release"])
def test_an_image_keeps_its_split_when_a_folder_with_the_same_names_is_added(earlier):
    label(folder("east", range(20)))
    if earlier == "older release":
        as_an_older_release_dealt({f"east/{n}.png" for n in range(4)})
    before = split_of(Store.open(STORE) if STORE.exists() else read("export.json"))
    options = ["data.splits_from=old.store"] if earlier == "named" else []
    STORE.rename({"named": "old.store", "beside": "old.h5"}.get(earlier, STORE))
    shutil.rmtree("east")
    label(folder("moved/east", range(20)) | folder("west", range(20, 50)))
    after = split_of(read("export.json", *options))
    assert {file: after[f"moved/{file}"] for file in before} == before
    assert 8 <= list(after.values()).count("test") <= 12


def test_without_an_earlier_store_the_draw_does_not_depend_on_the_other_images():
    write_json(path := Path("own/train/_annotations.coco.json"), coco_file(range(1000)))
    before = split_of(preprocess("coco", "own", "data.test=0.2"))
    STORE.unlink()
    write_json(path, coco_file(range(1500)[::-1]))
    assert before.items() <= split_of(preprocess("coco", "own", "data.test=0.2")).items()


def test_another_seed_or_share_deals_anew():
    label(folder("east", range(20)))
    assert "test" not in preprocess("label_studio", "export.json").splits
    first, other = (read("export.json", f"seed={seed}").split("test").files for seed in (0, 1))
    assert first != other
    assert len(read("export.json", "seed=1", "data.test=0.05").split("test")) == 1
    assert "data.test=20" in failure("label_studio", "export.json", "data.test=20")
    assert "data.test=0.2 was not applied" in notes(preprocess("coco", write_coco(), "data.test=0.2"))


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_training_images_that_another_export_repeats_are_left_out(held_out):
    images = folder("photos", range(6))
    again = {"photos/4.png": images["photos/4.png"], "small.jpg": images["photos/5.png"].resize((120, 60))}
    root = f"[{label(images)},{label(again, f'{held_out}.json')}]"
    store = preprocess("label_studio", root)
    assert sorted(split_of(store)) == [*list(images)[:5], "small.jpg"]
    assert list(store.split(held_out).files) == list(again)
    assert events(store)[f"images that {held_out} repeats (left out)"] == 2
    assert sum(map(len, preprocess("label_studio", root, "data.published=true").splits.values())) == 8


def test_images_that_were_labelled_from_a_draft_are_not_dealt_to_test():
    label(folder("own", range(5)))
    label(folder("drafted", range(5, 25)), "corrected.json", parent_prediction=7)
    [file] = read("[export.json,corrected.json]").split("test").files
    assert file.startswith("own/")


def test_one_image_under_many_names_is_still_dealt_with_a_note():
    store = read(label(folder("photos", [0] * 10)))
    assert [len(graphs) for graphs in store.splits.values()] == [7, 1, 2]
    assert "All train images look the same" in notes(store)


def test_a_limit_keeps_some_images_of_each_split():
    write_json(Path("export.json"), [task("bare.png", CAT), *(task(f"{n}.png") for n in range(30))])
    whole, store = split_of(read("export.json")), read("export.json", "data.limit=2")
    assert [len(graphs) for graphs in store.splits.values()] == [2, 2, 2]
    assert split_of(store).items() <= whole.items() and "bare.png" not in split_of(store)
    assert "data.limit=0" in failure("label_studio", "export.json", "data.limit=0")


def test_a_fixed_cameras_frames_are_copies_only_if_the_same_things_are_in_them():
    for n in range(80):
        image, (x, y) = photograph(0), (20 + 16 * (n % 10), 12 + 9 * (n // 10))
        image.paste("white", (x, y, x + 16, y + 10))
        image.save(f"{n}.png")
        ImageEnhance.Brightness(image).enhance(0.98).save(f"{n}.jpg")
    groups = copies.find_copies([Path(f"{n}.{suffix}") for suffix in ("png", "jpg") for n in range(80)])
    assert groups[:80].tolist() == groups[80:].tolist()
    assert len(set(groups)) > 60


def test_generated_scenes_are_not_copies(shapes):
    assert len(set(copies.find_copies(Store.open(shapes).image_paths("train")))) == 60


def test_comparisons_stay_few_when_all_hashes_are_alike(monkeypatch):
    compared, count = [], 2000
    monkeypatch.setattr(copies, "are_copies", lambda *pair: compared.append(pair))
    hashes = np.random.default_rng(0).random((count, 64)) < 0.05
    copies.join_copies(DisjointSet(range(count)), hashes, dict.fromkeys(range(count)))
    assert count < len(compared) <= copies.MAX_MISSES * count / 2


@pytest.mark.parametrize(("name", "counts"), [("diagrams", [432, 36, 105]), ("cells", [205, 87, 72])])
def test_real_images_that_look_alike_keep_their_splits_or_get_their_shares(samples, name, counts):
    assert [len(graphs) for graphs in preprocess("coco", samples / name).splits.values()] == counts
    store = preprocess("coco", samples / name, "data.annotations.train=train/_annotations.coco.json", "data.test=0.2")
    assert events(store).get("images that have a copy or a near-copy (dealt together)", 0) < 0.03 * counts[0]
    assert len(store.split("test")) / counts[0] == pytest.approx(0.2, abs=0.05)
    assert len(store.split("val")) / counts[0] == pytest.approx(0.08, abs=0.025)
