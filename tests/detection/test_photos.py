"""`sgp photos`, against a local server with a very small stand-in for VRD."""

import hashlib
import json

import pytest
from PIL import Image

from sgp.api.config import compose
from tests.commands import sgp
from tests.data.server import serving

RIDER = {
    "subject": {"category": 0, "bbox": [5, 40, 10, 30]},
    "predicate": 0,
    "object": {"category": 1, "bbox": [25, 60, 5, 50]},
}
FILES = {
    "annotations_train": {f"{index}.jpg": [RIDER] for index in range(4)},
    "annotations_test": {"9.jpg": [RIDER]},
    "objects": ["person", "horse"],
    "predicates": ["ride", "feed"],
    "train_image_metadata": {},
    "test_image_metadata": {},
}


@pytest.fixture
def server():
    with serving() as server:
        server.files = {f"{name}.json": json.dumps(content).encode() for name, content in FILES.items()}
        yield server


@pytest.fixture
def arguments(server, owl, tmp_path):
    Image.effect_noise((60, 40), 80).save(tmp_path / "mine.png")
    paths = [f"images={tmp_path / 'mine.png'}", f"model_dir={tmp_path / 'model'}", f"detector.source={owl}"]
    return ["photos", f"vrd.url={server.url('')}", *paths, "drawings=none", "min_score=0"]


def test_the_model_is_trained_once_and_gives_graphs(server, arguments, tmp_path):
    sums = [f"vrd.sha256.{name}='{hashlib.sha256(server.files[f'{name}.json']).hexdigest()}'" for name in FILES]
    assert "Training" in sgp(*arguments, *sums, f"run_dir={tmp_path / 'first'}").err
    assert "Training" not in sgp(*arguments, *sums, f"run_dir={tmp_path / 'second'}").err
    assert len(server.requests) == len(FILES)
    graph = json.loads((tmp_path / "second/graphs.jsonl").read_text())
    assert graph["relations"] and {entity["label"] for entity in graph["entities"]} <= {"person", "horse"}


def test_a_download_with_another_checksum_is_refused(arguments, tmp_path):
    assert "checksum" in sgp(*arguments, f"run_dir={tmp_path / 'out'}", check=False).error
    assert not (tmp_path / "model/run").exists()


def test_the_checksums_are_those_of_vrd(samples):
    for name, checksum in compose("photos", [])["vrd"]["sha256"].items():
        assert hashlib.sha256((samples / "vrd" / f"{name}.json").read_bytes()).hexdigest() == checksum
