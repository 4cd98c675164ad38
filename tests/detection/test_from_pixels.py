"""`experiment=small`, and the commands that choose it."""

import json
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import sgp
from sgp.api import recipes
from sgp.api.config import compose
from sgp.api.plan import new_job
from sgp.api.sizing import with_canvas
from sgp.apps.export.onnx_session import OnnxSession
from sgp.data.images import load_image
from sgp.data.store import Store
from sgp.graph import Graphs
from sgp.runs.runtime import Runtime
from sgp.training import loop
from tests import commands
from tests.detection.painted import VOCABULARY, painted_store, share_found, three_boxes
from tests.models.test_backbones import write_weights
from tests.prediction.test_export import same_triples

NARROW = ["pyramid.width=16", "pyramid.layers=1", "pooler.width=16", "model.width=16", "trainer.workers=0"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store.open(painted_store(tmp_path_factory.mktemp("painted"), three_boxes, train=16, val=3, test=3))


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    write_weights("test_resnet", folder := tmp_path_factory.mktemp("resnet"))
    return folder


@pytest.fixture
def keys(store, resnet, monkeypatch):
    """With a local network in place of the download."""
    monkeypatch.setattr("sgp.models.backbones.networks.timm_hub_id", lambda name: str(resnet))
    return [f"data.store={store.path}", "logger=none"]


def planned(keys, tmp_path):
    return new_job(compose("train", keys), keys, tmp_path / "run", Runtime.start(device="cpu"))


@pytest.fixture
def run(keys, tmp_path):
    lengths = ["trainer.epochs=8", "trainer.learning_rate=0.004", "trainer.backbone_learning_rate=0.002"]
    shape = ["backbone.aspect=own", "backbone.size=72"]
    return sgp.train(*keys, "experiment=small", *NARROW, *lengths, *shape, run_dir=tmp_path)


def test_it_learns_boxes_labels_and_relations_from_pixels_and_exports_them(run, store):
    assert [phase.trains for phase in run.record.phases] == [
        ("backbone", "pyramid", "detector", "pooler", "relation_model")
    ]
    on_val = sgp.evaluate(checkpoint=run, split="val", report=False, logger="none")
    assert on_val["sgdet"]["mAP50"] > 70 and on_val["sgdet"]["R@20"] > 50
    for task in run.tasks:  # validation takes one pass for all three
        assert run.record.val[f"{task}/AP"] == pytest.approx(on_val[task]["AP"], abs=0.5)
    assert share_found(sgp.load(run).predict(store.image_paths("test")[0]), store.split("test")[0]) > 0.6
    before, after = (net.backbone.network.model for net in (run.build_network(), run.load_network()))
    assert torch.equal(before.layer1[0].conv1.weight, after.layer1[0].conv1.weight)
    assert not torch.equal(before.layer3[0].conv1.weight, after.layer3[0].conv1.weight)

    commands.sgp("export", f"checkpoint={run.path}", f"run_dir={run.path / 'onnx'}")
    session, predictor = OnnxSession(run.path / "onnx/model.onnx"), sgp.load(run)
    image = load_image(store.image_paths("test")[0], upright=True)
    for each in image, image.resize((120, 60)), Image.new("RGB", (60, 90)):  # each has a canvas of its own shape
        found, expected = session(each), predictor.predict(each)
        assert same_triples(found, expected) and len(found.boxes) == len(expected.boxes)


def test_sgdet_keeps_owl_vit_only_for_images_that_it_knows(keys, store, owl, monkeypatch, tmp_path):
    assert 0 <= recipes._untrained_map(str(owl), store, Runtime.start(device="cpu")) < recipes.FAMILIAR
    overrides = [*keys, "experiment=sgdet", "model.width=16", "backbone.size=64"]
    for found, backbone in (2, "timm"), (30, "owlvit"):
        monkeypatch.setattr(recipes, "_untrained_map", lambda *_, found=found: found)
        config, _ = recipes.with_recipe(compose("train", overrides), overrides, store, None, Runtime.start())
        assert (config["backbone"]["name"], config["model"]["width"]) == (backbone, 16)
    monkeypatch.setattr(recipes, "_untrained_map", None)
    assert planned([*overrides, f"backbone.source={owl}"], tmp_path).record.network.backbone.name == "owlvit"


@pytest.mark.parametrize("model", ["motifs", "gpi_no_attention"])
def test_it_goes_with_any_model(keys, model, tmp_path):
    job = planned([*keys, "experiment=small", f"model={model}", "words.use=false", "pooler.width=8"], tmp_path)
    assert job.record.network.last.name == model and job.record.network.pooler.name == "layout"
    assert job.recipes[0].trainer.backbone_learning_rate == 2e-3 and job.recipes[0].transform


def test_another_backbone_gets_a_gentler_rate_in_the_phase_that_trains_it(keys, resnet, tmp_path):
    keys = [*keys, "experiment=small", "model=gpi_no_attention", f"backbone.source={resnet}"]
    for own, expected in ([], 1e-4), (["trainer.backbone_learning_rate=3e-5"], 3e-5):
        assert planned([*keys, *own], tmp_path).recipes[0].trainer.backbone_learning_rate == expected


def test_a_detector_on_a_backbone_that_trains_takes_the_recipe_and_hands_it_on(keys, tmp_path):
    detector = ["model=detector", "backbone=timm", "backbone.train=true", "trainer.epochs=1", "trainer.workers=0"]
    detector += ["trainer.backbone_learning_rate=3e-5", "augment=auto"]
    said = commands.sgp("train", *keys, *detector, f"run_dir={tmp_path / 'detector'}").err
    assert "Augmenting with" in said and "The detector finds almost nothing" in said
    assert "Resuming" in commands.sgp("train", *keys, *detector, f"run_dir={tmp_path / 'detector'}", "resume=true").err
    job = planned([*keys, "model=baseline", f"init_from={tmp_path / 'detector'}"], tmp_path)
    network = job.record.network
    assert job.recipes[0].trainer.backbone_learning_rate == 3e-5
    assert [stage.name for stage in (network.pyramid, network.detector, network.pooler)] == [
        "context",
        "dense_detector",
        "layout",
    ]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("size", "box", "expected"), [((2000, 1000), 400, 384), ((1000, 2000), 30, 864), ((96, 48), 4, 96)]
)
def test_the_canvas_follows_the_images_and_their_small_boxes(size, box, expected):
    graph = replace(three_boxes(np.random.default_rng(0)), boxes=np.float32([[0, 0, box, box]] * 3), size=size)
    config = {"backbone": {"size": "auto", "aspect": "auto"}, "trainer": {"batch_size": 1}}
    chosen = with_canvas(config, Graphs.of(VOCABULARY, [graph]))["backbone"]
    assert chosen == {"size": expected, "aspect": size[0] / size[1]}
    mixed = Graphs.of(VOCABULARY, [graph, replace(graph, size=size[::-1])])
    assert with_canvas(config, mixed)["backbone"]["aspect"] == "own"
    assert with_canvas(config | {"trainer": {"batch_size": 2}}, mixed)["backbone"]["aspect"] == 1.25


@pytest.mark.quick
def test_boxes_that_stay_tiny_on_the_largest_canvas_are_warned_of(caplog):
    config = {"backbone": {"size": "auto", "aspect": "auto"}, "trainer": {"batch_size": 1}}
    graph = replace(three_boxes(np.random.default_rng(0)), size=(4000, 4000))
    for box, is_warned in (100, False), (12, True):
        with_canvas(config, Graphs.of(VOCABULARY, [replace(graph, boxes=np.float32([[0, 0, box, box]] * 3))]))
        assert ("get 3 pixels a side" in caplog.text) == is_warned


def test_the_schedule_is_completed_in_the_minutes_that_are_given_even_with_a_pause(store, monkeypatch, tmp_path):
    """On a clock that only a step moves, by two seconds."""
    step, start = loop.Step.__call__, loop.time.monotonic()
    steps = []

    def slow(*arguments):
        steps.append(1)
        if len(steps) == 12:
            signal.raise_signal(signal.SIGTERM)
        return step(*arguments)

    def rates():
        lines = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
        assert "val/loss" in lines[-1] and lines[-1]["step"] == len(steps)
        return [line["train/learning_rate"] for line in lines if "train/loss" in line]

    monkeypatch.setattr(loop.time, "monotonic", lambda: start + 2 * len(steps))
    monkeypatch.setattr(loop.Step, "__call__", slow)
    keys = ["model=baseline", "backbone=tiny", "backbone.size=16", "model.width=8", "trainer.workers=0", "logger=none"]
    keys += [
        f"data.store={store.path}",
        "trainer.batch_size=2",
        "trainer.log_every=1",
        f"run_dir={tmp_path}",
        "resume=true",
    ]
    assert commands.sgp("train", *keys, "trainer.minutes=1", check=False).status == 128 + signal.SIGTERM
    for minutes in 1, 2:
        commands.sgp("train", *keys, f"trainer.minutes={minutes}")
        assert len(rates()) == pytest.approx(30 * minutes, abs=1) and rates()[-1] < 0.011 * max(rates())
