"""Mistakes in a config file of one's own, and keys that would change nothing."""

import pytest
import yaml

from tests.commands import sgp

TINY = ("backbone=tiny", "trainer.epochs=0", "logger=none")
DETECTOR = "sgp.models.detectors.token_detector.TokenDetector"


def write(folder, name, text):
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text(text)
    return "--config-dir", folder


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["model=baseline", "detector.model=detector"], "detector.source=auto"),
        (["model=detector", "pooler=mean"], "a pooler needs"),
        (["model=baseline", "pooler._target_=sgp.models.polers.Mine"], "No module named 'sgp.models.polers'"),
    ],
)
def test_a_key_without_an_effect_is_refused(shapes, tmp_path, keys, cause):
    assert cause in sgp("train", f"data.store={shapes}", *TINY, *keys, f"run_dir={tmp_path}/run", check=False).error
    assert not (tmp_path / "run").exists()


def test_a_file_without_a_name_is_refused(shapes, tmp_path):
    folder = write(tmp_path, "pooler/mine.yaml", "_target_: sgp.models.poolers.MeanPooler")
    assert "pooler.name" in sgp("train", *folder, f"data.store={shapes}", "pooler=mine", check=False).error


def test_a_detector_is_chosen_by_its_boxes_without_being_told(shapes, tmp_path):
    folder = write(tmp_path, "model/mine.yaml", f"name: mine\n_target_: {DETECTOR}\nwidth: 8")
    sgp("train", *folder, f"data.store={shapes}", *TINY, "model=mine", f"run_dir={tmp_path}/run")
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["trainer"]["monitor"] == "sgdet/mAP50"
