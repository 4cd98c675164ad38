"""Trained, open-vocabulary and closed-set detectors, as a user meets them."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.testing import assert_close
from torchvision.ops import box_convert

import sgp as package
from sgp.data.graph_file import read_graphs
from sgp.data.packer import without_boxes
from sgp.data.store import Store
from sgp.models.backbones.backbone import Backbone
from sgp.models.detectors.selection import DetectorSettings
from sgp.runs.detectors import OWL_VIT, box_settings, load_detector
from sgp.runs.run import Run
from tests.commands import ROOT, SMALL, sgp
from tests.detection.conftest import write_owl
from tests.detection.painted import TINY, painted_store, three_boxes
from tests.evaluation.commands import altered, evaluate, write_graphs
from tests.training.run_files import log_of, metrics_of, record_of

QUIET = {"logger": "none", "report": False}


@pytest.fixture(scope="module")
def store(shapes):
    return Store.open(shapes)


@pytest.fixture
def image(store):
    return store.image_path(store.split("test").files[0])


def test_a_detector_learns_from_nothing_and_is_chosen_by_its_map(detector_run):
    lines = log_of(detector_run)
    maps = [line["val/sgdet/mAP50"] for line in lines if "val/loss" in line]
    assert record_of(detector_run)["val"]["sgdet/mAP50"] == max(maps) > maps[0] + 30
    assert {"train/loss_classes", "train/loss_l1", "train/loss_giou"} <= {key for line in lines for key in line}


def test_one_run_serves_all_three_tasks_without_its_detectors_directory(shapes, detector_run, tmp_path):
    copy = shutil.copytree(detector_run, tmp_path / "detector")
    keys = [f"data.store={shapes}", f"detector.source={copy}", "detector.max_boxes=10", "trainer.epochs=1", *SMALL]
    baseline = package.train(*keys, model="baseline", run_dir=tmp_path / "baseline")
    run = package.train(*keys, model="gpi_neighbor_attention", baseline=baseline, run_dir=tmp_path / "gpi")
    shutil.rmtree(copy)
    metrics = package.evaluate(checkpoint=run, split="val", **QUIET)
    for task in ("predcls", "sgcls", "sgdet"):
        assert (
            metrics[task]["ng-R@100"] == pytest.approx(run.record.val[f"{task}/ng-R@100"])
            and metrics[task]["ng-R@100"] > 0
        )


def test_sgdet_is_the_same_with_caches_without_them_and_in_prediction(sgdet_run, store, image, tmp_path):
    for name, budget in ("cached", 4), ("recomputed", 0):
        keys = {"data": {"cache": tmp_path / f"{name}.cache"}, "trainer": {"cache_gb": budget}, **QUIET}
        package.evaluate(checkpoint=sgdet_run, task="sgdet", export=True, run_dir=tmp_path / name, **keys)
    assert {file.name.partition("-")[0] for file in tmp_path.glob("cached.cache/*.h5")} == {"maps", "features"}
    assert not list(tmp_path.glob("recomputed.cache/[!.]*"))
    cached, recomputed = (
        next(read_graphs(tmp_path / name / "sgdet.jsonl", store.vocabulary))[1] for name in ("cached", "recomputed")
    )

    predictor = package.load(sgdet_run, device="cpu")
    with mock.patch.object(Backbone, "forward", autospec=True, side_effect=Backbone.forward) as passes:
        predicted = predictor.predict(image)
    assert passes.call_count == 1
    for other in recomputed, predicted:
        assert other.labels[:4].tolist() == cached.labels[:4].tolist() and other.triples(3) == cached.triples(3)
        np.testing.assert_allclose(other.triple_scores()[:20], cached.triple_scores()[:20], atol=5e-3)


@pytest.mark.parametrize("kind", ["OwlViT", "Owlv2"])
def test_an_untrained_open_vocabulary_detector_is_the_pretrained_one(kind, store, tmp_path):
    from transformers import AutoTokenizer

    theirs = write_owl(tmp_path, kind)
    ours = load_detector(DetectorSettings(source=str(tmp_path)), store.vocabulary)
    image = store.image(store.split("test").files[0])
    pixels = ours.backbone.settings.canvas(image, image.size).pixels
    text = AutoTokenizer.from_pretrained(tmp_path)(
        [f"a photo of a {label}" for label in store.vocabulary.labels], padding=True, return_tensors="pt"
    )
    mean, std = (torch.tensor(each)[:, None, None] for each in ([0.4, 0.5, 0.6], [0.3, 0.2, 0.1]))
    with torch.no_grad():
        expected = theirs(pixel_values=(pixels / 255 - mean) / std, **text)
        found = ours.detector(ours.backbone(pixels))
    boxes, scores = found.boxes, found.logits.amax(-1).sigmoid()
    assert_close(scores, expected.logits.amax(-1).sigmoid(), atol=2e-3, rtol=0)
    assert_close((boxes[..., :2] + boxes[..., 2:]) / 2, expected.pred_boxes[..., :2], atol=2e-3, rtol=0)
    assert_close(boxes[..., 2:] - boxes[..., :2], expected.pred_boxes[..., 2:], atol=2e-3, rtol=0)


def test_owlv2_gets_a_padded_square_and_its_boxes_come_back_in_the_images_pixels(store, tmp_path):
    from transformers import AutoTokenizer

    theirs, image = write_owl(tmp_path, "Owlv2"), Image.new("RGB", (200, 100), (250, 10, 10))
    ours = load_detector(DetectorSettings(source=str(tmp_path)), store.vocabulary)
    images = ours.image_format(for_boxes=True)(image, image.size)
    square = images.pixels[0].permute(1, 2, 0)
    assert square.shape == (32, 32, 3) and (square[:16] == torch.tensor([250, 10, 10])).all()
    assert (square[16:] == 128).all()

    text = AutoTokenizer.from_pretrained(tmp_path)(["a"], return_tensors="pt")
    with torch.no_grad():
        expected = theirs(pixel_values=(images.pixels - ours.backbone.mean) / ours.backbone.std, **text).pred_boxes[0]
    expected = (200 * box_convert(expected, "cxcywh", "xyxy")).clamp(min=0).minimum(torch.tensor([200, 100] * 2))
    boxes = torch.from_numpy(ours.find_boxes(without_boxes(images)).graphs.boxes)
    assert len(boxes) > 1 and torch.cdist(boxes, expected).amin(1).max() < 0.5


def test_the_sgdet_experiment_trains_its_detector_first_and_says_what_it_has_seen(shapes, owl, tmp_path):
    keys = [
        f"data.store={shapes}",
        f"data.cache={tmp_path / 'cache'}",
        f"backbone.source={owl}",
        "detector.max_boxes=5",
    ]
    said = sgp("train", "experiment=sgdet", *keys, "trainer.epochs=1", *SMALL, f"run_dir={tmp_path / 'run'}").err
    assert "default detector is trained first" in said
    metrics = package.evaluate(f"data.cache={tmp_path / 'cache'}", checkpoint=tmp_path / "run", task="sgdet", **QUIET)
    assert "The detector was pretrained on" in json.dumps(metrics["protocol"])


def test_a_run_without_pixels_works_with_any_detector(shapes, detector_run, owl, image, tmp_path):
    run = package.train(f"data.store={shapes}", model="frequency", backbone="none", logger="none", run_dir=tmp_path)
    for source in detector_run, owl:
        graph = package.load(run, device="cpu", detector={"source": str(source), "max_boxes": 4}).predict(image)
        assert len(graph.triples()) == 12 and (graph.label_scores < 1).all()
    found = package.evaluate(checkpoint=run, task="sgdet", detector={"source": detector_run}, **QUIET)
    assert found["sgdet"]["ng-R@100"] > 0


def test_a_run_can_label_its_detectors_boxes_anew(sgdet_run, image):
    graph = package.load(sgdet_run, device="cpu", detector={"relabel": True}).predict(image)
    given = package.load(sgdet_run, device="cpu").predict(image, graph.boxes)
    assert len(graph.boxes) == 10 and graph.labels.tolist() == given.labels.tolist()
    assert (graph.label_scores < given.label_scores).all()


def test_a_run_without_a_detector_defaults_to_owl_vit(baseline_run):
    for run in baseline_run, ROOT / "tests/released/3c22fb4/baseline":
        assert box_settings(DetectorSettings(), Run.open(run).record).source == OWL_VIT


def test_on_visual_genome_the_detector_that_was_trained_on_it_must_be_named(baseline_run, shapes, owl, tmp_path):
    keys = (
        f"checkpoint={baseline_run}",
        f"data.store={altered(shapes, tmp_path / 'vg.h5', source='vg150')}",
        "task=sgdet",
    )
    with mock.patch("sgp.runs.detectors.OWL_VIT", str(owl)):
        assert f"detector.source={OWL_VIT}" in evaluate(*keys, out=tmp_path / "out", check=False).error
    assert not (tmp_path / "out").exists()
    evaluate(*keys, f"detector.source={owl}", "detector.max_boxes=3", out=tmp_path / "out")
    assert metrics_of(tmp_path / "out")["protocol"]["tasks"]["sgdet"]["boxes"].startswith(str(owl))


def test_only_the_plain_evaluation_writes_a_runs_own_metrics(sgdet_run, baseline_run, store, shapes, tmp_path):
    run, images = shutil.copytree(sgdet_run, tmp_path / "run"), shutil.copytree(store.images, tmp_path / "images")
    for path in images.rglob("*.png"):
        ImageOps.mirror(Image.open(path)).save(path)
    boxes = write_graphs(tmp_path / "boxes.jsonl", store.split("test"))
    plain = f"checkpoint={run}", "task=sgdet"
    evaluate(*plain, "export=true")
    before = {name: (run / name).read_bytes() for name in ("metrics.json", "sgdet.jsonl")}
    other_images = [f"data.images={images}", f"data.cache={tmp_path / 'cache'}"]
    for keys in [f"boxes={boxes}"], ["detector.max_boxes=2"], other_images:
        evaluate(*plain, *keys)
        assert "keeps only its own" in evaluate(*plain, *keys, out=run, check=False).error
    for keys in [f"checkpoint={baseline_run}"], [f"predictions={boxes}", "task=sgdet", f"data.store={shapes}"]:
        assert "keeps only its own" in evaluate(*keys, out=run, check=False).error
    assert {name: (run / name).read_bytes() for name in before} == before
    assert len({metrics_of(folder)["sgdet"]["mAP50"] for folder in (run, *run.glob("eval-test-*"))}) == 4


def test_a_weak_detector_does_not_make_a_baselines_labels_worse(tmp_path):
    store = painted_store(tmp_path, three_boxes, train=24, val=6)
    keys = [f"data.store={store}", *TINY, "backbone.train=false", "backbone.size=32", "model.width=16"]
    weak = package.train(*keys, "model=detector", "trainer.epochs=0", run_dir=tmp_path / "weak").record.val
    keys += ["model=baseline", "model.dropout=0", "model.feature_dropout=0", "trainer.epochs=7", "detector.max_boxes=4"]
    alone = package.train(*keys, run_dir=tmp_path / "alone").record.val
    beside = package.train(*keys, f"detector.source={tmp_path / 'weak'}", run_dir=tmp_path / "beside").record.val
    assert weak["sgcls/entity_accuracy"] < 50 and alone["sgcls/entity_accuracy"] > 80
    for name in ("sgcls/entity_accuracy", "sgcls/R@50"):
        assert beside[name] >= alone[name]


def test_a_closed_set_detectors_names_are_evidence_and_unknown_things_are_left_out(baseline_run, image, tmp_path):
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    torch.manual_seed(0)
    network = YolosForObjectDetection(YolosConfig(**sizes, image_size=[64, 64], num_detection_tokens=3, num_labels=2))
    network.class_labels_classifier.layers[-1].bias.data = torch.tensor([9.0, 0, 0])  # every box is of class 0
    YolosImageProcessor().save_pretrained(tmp_path)
    found = {}
    for names in ("sports ball", "zebra"), ("zebra", "sports ball"):
        network.config.id2label = dict(enumerate(names))
        network.save_pretrained(tmp_path)
        graph = package.load(baseline_run, device="cpu", detector={"source": str(tmp_path), "size": 64}).predict(image)
        found[names[0]] = [graph.vocabulary.labels[label] for label in graph.labels]
    assert found == {"sports ball": ["ball"], "zebra": []}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["model=detector", "backbone=none"], "backbone"),
        (["model=crf", "baseline={detector}"], "detector.source="),
        (["model=baseline", "detector.source={baseline}"], "without a detector"),
        (["model=baseline", "detector.source={detector}", "backbone.size=64"], "backbone.size cannot change"),
    ],
)
def test_a_mistake_is_refused_by_its_cause(shapes, detector_run, baseline_run, tmp_path, keys, cause):
    keys = [key.format(detector=detector_run, baseline=baseline_run) for key in keys]
    assert cause in sgp("train", f"data.store={shapes}", *keys, "logger=none", f"run_dir={tmp_path}", check=False).error
