"""What a run keeps of the run that it starts from, resumes or is evaluated beside."""

import shutil

import pytest
import yaml
from PIL import Image, ImageOps

import sgp
from sgp.api import plan
from sgp.training.loop import Trainer
from tests.commands import SMALL

UNTRAINED = ("trainer.epochs=0", "logger=none")


@pytest.fixture(scope="module")
def with_other_detector(shapes, baseline_run, tmp_path_factory):
    """A refiner whose boxes come from a detector on a backbone that is not its own."""
    folder, store = tmp_path_factory.mktemp("runs"), f"data.store={shapes}"
    narrow = "backbone=tiny", "backbone.size=32", "backbone.width=8"
    detector = sgp.train(store, "model=detector", *narrow, *UNTRAINED, "model.width=8", run_dir=folder / "detector")
    boxes = {"source": detector.path, "max_boxes": 5}
    keys = "model=gpi_no_attention", *SMALL, *UNTRAINED
    return sgp.train(store, *keys, baseline=baseline_run, detector=boxes, run_dir=folder / "gpi")


@pytest.mark.parametrize("names_baseline", [False, True])
def test_init_from_keeps_both_backbones_and_the_boxes(
    shapes, baseline_run, with_other_detector, tmp_path, names_baseline
):
    start, baseline = with_other_detector, {"baseline": baseline_run} if names_baseline else {}
    run = sgp.train(f"data.store={shapes}", *UNTRAINED, init_from=start.path, run_dir=tmp_path / "run", **baseline)
    assert run.record.network.backbone.width == start.record.network.backbone.width != 8
    assert run.record.network.box_network.backbone.width == 8
    assert run.record.detector.max_boxes == 5


def test_a_resume_can_lower_the_batch_of_the_detector_under_way(shapes, tmp_path, monkeypatch):
    sizes = []

    def out_of_memory(trainer):
        sizes.append((trainer.settings.batch_size, trainer.settings.max_pairs))
        raise MemoryError

    monkeypatch.setattr(Trainer, "fit", out_of_memory)
    keys = f"data.store={shapes}", "model=baseline", "backbone=tiny", "backbone.train=false", "detector.source=auto"
    for more in keys, ("resume=true", "trainer.batch_size=2", "trainer.max_pairs=10"):
        with pytest.raises(MemoryError):
            sgp.train(*more, "logger=none", run_dir=tmp_path / "run")
    assert sizes == [(8, 50_000), (2, 10)]
    assert (
        yaml.safe_load((tmp_path / "run/config.yaml").read_text())["first_phases"]["detector"]["trainer"]["batch_size"]
        == 2
    )


def test_the_limit_of_pairs_reaches_a_default_baseline(shapes, tmp_path):
    overrides = [f"data.store={shapes}", "backbone=tiny", "trainer.max_pairs=10"]
    job = plan.new_job(plan.compose("train", overrides), overrides, tmp_path, plan.Runtime.start(device="cpu"))
    assert [recipe.trainer.max_pairs for recipe in job.recipes] == [10, 10]


def test_the_same_annotations_on_other_images_are_no_plain_evaluation(shapes, baseline_run, tmp_path):
    run = shutil.copytree(
        baseline_run, tmp_path / "run", ignore=shutil.ignore_patterns("eval-*", "*.npz", "metrics.json")
    )
    sizes = {"train": 60, "val": 12, "test": 20}
    twin = sgp.preprocess("data=shapes", data={"store": tmp_path / "twin.h5", **sizes}, report=False)
    for path in twin.image_paths("test"):
        ImageOps.invert(Image.open(path).convert("RGB")).save(path)
    sgp.evaluate("logger=none", checkpoint=run, data={"store": twin.path}, report=False)
    assert not (run / "metrics.json").exists()
    assert len([*run.glob("eval-test-images-*/metrics.json")]) == 1


def test_probabilities_past_the_budget_are_not_cached(shapes, gpi_run, tmp_path):
    keys = {"checkpoint": gpi_run, "report": False, "task": "sgcls"}
    cached = sgp.evaluate("logger=none", run_dir=tmp_path / "a", **keys)
    direct = sgp.evaluate(
        "logger=none", "trainer.cache_gb=1e-9", run_dir=tmp_path / "b", data={"cache": tmp_path / "cache"}, **keys
    )
    assert direct["sgcls"] == pytest.approx(cached["sgcls"], abs=1e-3)
    assert [path.name.partition("-")[0] for path in tmp_path.glob("cache/*.h5")] == ["features"]
