from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import sgp as package
from sgp.apps.predict.pipeline import Pipeline
from sgp.data.store import Store
from tests.commands import SMALL, sgp

QUICK = (*SMALL, "trainer.epochs=1")


@pytest.fixture(scope="session")
def store(shapes):
    return Store.open(shapes)


@pytest.fixture(scope="session")
def truth(store):
    return store.split("test")[0]


@pytest.fixture
def image(store, truth):
    with Image.open(store.image_path(truth.file)) as opened:
        return opened.convert("RGB")


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """The folder of a very small YOLOS with random weights, drawn widely so that its boxes differ."""
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    folder = tmp_path_factory.mktemp("detector")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = YolosConfig(
        **sizes, image_size=[64, 64], num_detection_tokens=8, id2label={0: "thing", 1: "stuff"}, initializer_range=0.3
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = YolosForObjectDetection(config)
        torch.nn.init.normal_(network.vit.embeddings.detection_tokens)
    network.save_pretrained(folder)
    YolosImageProcessor().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def predictor(gpi_run, detector):
    return package.load(gpi_run, device="cpu", detector={"source": str(detector), "threshold": 0})


@pytest.fixture(scope="session")
def geometry_run(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "geometry"
    sgp("train", f"data.store={shapes}", "model=baseline", "backbone=none", *QUICK, f"run_dir={run}")
    return run


@pytest.fixture(scope="session")
def sgdet_run(shapes, tmp_path_factory):
    """A baseline with a detector of its own, whose run lies beside it."""
    runs, store = tmp_path_factory.mktemp("runs"), f"data.store={shapes}"
    sgp("train", store, "model=detector", "backbone=tiny", *QUICK, f"run_dir={runs}/detector")
    options = f"detector.source={runs}/detector", "detector.max_boxes=8"
    sgp("train", store, "model=baseline", *options, *QUICK, f"run_dir={runs}/baseline")
    return runs / "baseline"


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images").mkdir()
    return tmp_path / "images"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(gpi_run, detector, images, out):
    """`sgp predict` from `images` to `out`, without drawings unless a keyword asks for them."""

    def run(check=True, **keys):
        usual = {"checkpoint": gpi_run, "images": images, "run_dir": out, "detector.source": detector}
        keys = usual | {"detector.threshold": 0, "drawings": "none", "trainer.device": "cpu"} | keys
        return sgp("predict", *(f"{key}={value}" for key, value in keys.items()), check=check)

    return run


@pytest.fixture
def sure(predict, truth, monkeypatch):
    """`predict` with a network that is sure of one graph, whatever the image."""
    scores = {"label_scores": np.ones(len(truth.boxes)), "relation_scores": np.ones(len(truth.relations))}
    monkeypatch.setattr(
        Pipeline, "__call__", lambda _, samples, *args, **keys: [replace(truth, **scores)] * len(samples)
    )
    return predict
