"""Caches, runs and metrics follow the images, splits and weights that they came from."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

from sgp import checksums
from sgp.data import cache
from sgp.data.store import Store, write_store
from sgp.errors import SgpError
from sgp.graph import Graphs
from sgp.models.backbones.backbone import Backbone
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs
from tests.commands import sgp
from tests.training.run_files import metrics_of
from tests.training.stores import evaluate, train, write_vit


def features(**keys):
    """Of the training split's boxes."""
    net, runtime = Run.open(Path("run")).load_network(), Runtime(torch.device("cpu"), extraction_batch=2)
    return SplitInputs(net, Store.open("few.h5", **keys), "train", runtime).loader().tables.features[0].clone()


def blacken(paths):
    for path in paths:
        with Image.open(path) as image:
            Image.new("RGB", image.size).save(path)


@pytest.fixture
def extracted(monkeypatch):
    """The number of images in each batch that went through a backbone."""
    original, counts = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda self, x: counts.append(len(x)) or original(self, x))
    return counts


def test_a_cache_follows_the_content_of_the_images_and_not_their_place(few, extracted):
    for name in ("copy", "black"):
        shutil.copytree("few.images", name)
    blacken(Store.open("few.h5", images="black").image_paths("train"))
    black, true = features(images="black"), features()
    assert not torch.equal(black, true) and sum(extracted) == 24
    assert torch.equal(features(images="copy"), true) and torch.equal(features(images="black"), black)
    shutil.rmtree("few.images")  # caches serve without their images
    assert torch.equal(features(), true) and sum(extracted) == 24


def test_an_edit_that_keeps_an_image_s_length_and_time_is_noticed(few):
    path = Store.open("few.h5").image_paths("train")[0]
    Image.new("RGB", (96, 96), "white").save(path, "BMP")
    before, status = features(), path.stat()
    Image.new("RGB", (96, 96), "black").save(path, "BMP")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size and not torch.equal(features(), before)


def test_a_cache_follows_how_the_images_are_read(few):
    store, exif = Store.open("few.h5"), Image.Exif()
    exif[0x0112] = 3
    with Image.open(path := store.image_paths("train")[0]) as image:
        image.copy().save(path, exif=exif)
    found = []
    for upright in (False, True):
        write_store(
            Path("few.h5"), store.vocabulary, store.splits, replace(store.origin, upright=upright), store.images
        )
        found.append(features())
    assert not torch.equal(*found)


@pytest.mark.quick
def test_files_that_were_checked_once_are_not_read_again(tmp_path, monkeypatch):
    paths = [tmp_path / str(number) for number in range(300)]
    for path in paths:
        path.write_text(path.name)
    first, read = checksums.checksums(paths, tmp_path / "index"), []
    monkeypatch.setattr(checksums, "_read", lambda path: read.append(path) or 1)
    paths[7].write_text("changed")
    assert np.flatnonzero(checksums.checksums(paths, tmp_path / "index") != first).tolist() == [7]
    assert read == [paths[7]] and len(set(first)) == 300


@pytest.mark.parametrize("damage", ["rows", "header", "end"])
def test_a_damaged_cache_is_rebuilt(few, caplog, damage):
    true = features()
    (path,) = few.glob("few.cache/features-train-*.h5")
    with h5py.File(path) as file:
        assert np.array_equal(file["boxes"], true)
    with path.open("rb+") as file:
        file.seek(0 if damage == "header" else 8192)
        file.truncate() if damage == "end" else file.write(bytes(4096))
    assert torch.equal(features(), true) and "is damaged" in caplog.text


def test_extraction_lists_every_bad_file_and_goes_on_where_it_stopped(few, extracted):
    true = features(cache="other")
    paths = Store.open("few.h5").image_paths("train")
    sound = {path: path.read_bytes() for path in (paths[8], paths[11])}
    for path, content in sound.items():
        path.write_bytes(content[:200])
    with pytest.raises(SgpError, match="2 of 12 images cannot be read") as refusal:
        features()
    assert all(str(path) in str(refusal.value) for path in sound)
    for path, content in sound.items():
        path.write_bytes(content)
    extracted.clear()
    assert torch.equal(features(), true) and sum(extracted) == 4


@pytest.mark.parametrize(("first_changed", "remaining"), [(False, 6), (True, 12)])
def test_extraction_outlives_a_kill_unless_its_images_changed(few, extracted, monkeypatch, first_changed, remaining):
    save = cache.Writer.save

    def dying(writer):
        """Rows are written past the last header, as when the process is killed between two."""
        if writer.header.images > 6:
            raise SystemExit(137)
        save(writer)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(cache, "SAVE_SECONDS", 0)
        patch.setattr(cache.Writer, "save", dying)
        features()
    blacken(Store.open("few.h5").image_paths("train")[: int(first_changed)])
    extracted.clear()
    resumed = features()
    assert sum(extracted) == remaining and torch.equal(resumed, features(cache="other"))


def test_metrics_belong_to_their_images(few, baseline_run):
    shutil.copytree("few.images", "black")
    blacken(Store.open("few.h5", images="black").image_paths("test"))
    evaluate(f"checkpoint={baseline_run}", "run_dir=out")
    true = metrics_of(few / "out")
    evaluate(f"checkpoint={baseline_run}", "data.images=black", "task=sgcls", "run_dir=out")
    black = metrics_of(few / "out")
    assert "predcls" not in black and black["sgcls"] != true["sgcls"]


def resplit(store, path, **splits):
    """Each new split lists (old split, index). Ids begin anew in each split."""
    chosen = {
        name: [replace(store.split(old)[index], image_id=str(number)) for number, (old, index) in enumerate(rows)]
        for name, rows in splits.items()
    }
    graphs = {name: Graphs.of(store.vocabulary, each) for name, each in chosen.items()}
    write_store(Path(path), store.vocabulary, graphs, store.origin, store.images)


def test_images_that_were_trained_on_are_counted_in_a_warning_and_in_the_table(few):
    assert "were trained on" not in evaluate("split=val").err
    val = [("train", 0), ("train", 1), ("val", 0)]
    resplit(Store.open("few.h5"), "few.h5", train=[("val", 1), ("val", 2), ("test", 0)], val=val, test=[("test", 0)])
    outcome = evaluate("split=val", "run_dir=out")
    for text in (outcome.err, outcome.out, (few / "out/tables.md").read_text()):
        assert "2 of 3 val images were trained on" in text

    keys = ["data.store=few.h5", "logger=none"]
    assert "2 of 3 val images" in sgp("train", *keys, "model=frequency", "baseline=run", "run_dir=on_top").err
    shutil.rmtree("run")
    assert "2 of 3 val images" in evaluate("checkpoint=on_top", "split=val").err  # through its baseline
    assert "1 of 1 test images" in evaluate("checkpoint=on_top").err  # which its own training split repeats


def test_a_trained_on_image_is_known_by_its_file_under_other_boxes(few):
    store = Store.open("few.h5")
    shutil.copy(store.image_paths("train")[0], store.image_paths("test")[0])
    assert "1 of 6 test images were trained on" in evaluate().err


def test_a_local_backbone_must_keep_its_weights_but_may_move(few):
    train(*write_vit("weights"), "run_dir=local")
    evaluate("checkpoint=local", "run_dir=before")
    shutil.copytree("weights", "moved")
    with (few / "weights/model.safetensors").open("rb+") as file:
        file.seek(-64, os.SEEK_END)
        file.write(b"\1" * 64)
    assert "not those that the run was trained with" in evaluate("checkpoint=local", check=False).error
    assert "not those" in evaluate("checkpoint=local", "backbone.source=weights", check=False).error

    evaluate("checkpoint=local", "backbone.source=moved", "data.cache=empty", "run_dir=after")
    assert metrics_of(few / "after")["sgcls"] == metrics_of(few / "before")["sgcls"]
    sgp("train", "run_dir=local", "resume=true", "backbone.source=moved", "trainer.epochs=2")
    assert Run.open(few / "local").load_network().backbone.load()  # it remembers the copy


def test_a_table_has_one_loss_and_scores_a_row_again_once_it_is_trained_further(few, monkeypatch):
    """The row is a model of the user's own, which takes no baseline."""
    monkeypatch.syspath_prepend(few)
    (few / "row_models.py").write_text("from sgp.models.relations.baseline import Baseline\nclass Mine(Baseline): pass")
    (few / "mine/model").mkdir(parents=True)
    model = "model: {name: mine, _target_: row_models.Mine}\nloss: {no_relation_weight: 0.9}"
    (few / "mine/model/mine.yaml").write_text(f"# @package _global_\ndefaults: [baseline]\n{model}")
    own = ["--config-dir=mine", "imports=[row_models]", "logger=none"]
    table = ["reproduce", *own, "data.store=few.h5", "backbone=none", "rows=[mine]", "trainer.epochs=1", "report=false"]
    sgp(*table, "run_dir=table")
    row, baseline = (Run.open(few / f"table/{name}/seed-0") for name in ("mine", "baseline"))
    assert row.config()["loss"] == baseline.config()["loss"]
    before, model = metrics_of(row.path)["protocol"]["tasks"]["predcls"]["weights"], row.load_network()
    doubled = {name: 2 * each if "weight" in name else each for name, each in model.state_dict().items()}
    row.save("best", {"model": doubled})
    assert sgp(*table, "run_dir=table").err.count("Skipped") == 1
    assert metrics_of(row.path)["protocol"]["tasks"]["predcls"]["weights"] != before
