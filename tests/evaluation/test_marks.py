"""When a model's name gets † or ‡."""

from dataclasses import replace

import pytest

from sgp.data.store import Store
from sgp.models.backbones.pretraining import may_have_seen, pretraining_of
from tests.commands import SMALL, sgp
from tests.evaluation.commands import evaluate, metrics


@pytest.mark.parametrize(
    ("source", "name", "public"),
    [
        *((source, "train/IMG_{:04}.jpg", False) for source in ("coco", "gqa", "psg", "vrd", "open_images", "vg_raw")),
        ("vg150", "{}.jpg", False),
        ("coco", "{:012}.jpg", False),
        ("coco", "ab{:014}.png", False),
        ("open_images", "ab{:014}.jpg", True),
        ("vg_raw", "VG_100K_2/{}.jpg", True),
        ("gqa", "images/2370{:03}.jpg", True),
        ("psg", "val2017/000000397{:03}.jpg", True),
        ("coco", "COCO_val2014_000000397{:03}.jpg", True),
        ("coco", "test/28325{}_0123abcdef_b.jpg", True),
    ],
)
def test_only_public_images_may_have_been_seen_in_pretraining(shapes, source, name, public):
    store = Store.open(shapes)
    test = replace(store.split("test"), files=[name.format(number) for number in range(20)])
    store = replace(store, splits={"test": test}, origin=replace(store.origin, source=source))
    owl, dino = map(pretraining_of, ("google/owlvit-base-patch32", "facebook/dinov2-base"))
    assert (may_have_seen([dino, owl], store, "test"), may_have_seen([dino], store, "test")) == (public, False)


@pytest.mark.parametrize(("keys", "marked"), [(["model=baseline", *SMALL], True), (["model=frequency"], False)])
def test_a_trainable_run_that_kept_its_start_is_marked(shapes, tmp_path, keys, marked):
    sgp(
        "train",
        f"data.store={shapes}",
        *keys,
        "backbone=none",
        "trainer.epochs=0",
        "logger=none",
        f"run_dir={tmp_path}",
    )
    assert ("‡" in evaluate(f"checkpoint={tmp_path}").out) == marked
    assert metrics(tmp_path)["protocol"]["tasks"]["predcls"]["never_beat_start"] == marked
