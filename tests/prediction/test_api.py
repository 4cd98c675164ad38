"""`sgp.load(RUN).predict(...)` and the graph that it gives."""

import io
import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import sgp
from sgp.api.config import compose
from sgp.detection.proposals import DetectorSettings
from sgp.graph import Vocabulary
from tests.commands import ROOT
from tests.prediction.lines import read

BOXES = [[5, 5, 30, 30], [20, 20, 60, 50]]


@pytest.fixture
def graph():
    return sgp.SceneGraph(
        Vocabulary.of(["man", "horse"], ["on", "near"]),
        boxes=np.array([[0, 0, 10, 10], [5, 5, 20, 20], [1, 2, 3, 4]], float),
        labels=np.array([0, 1, 0]),
        relations=np.array([[2, 1, 2], [0, 1, 2], [0, 1, 1]]),
        label_scores=np.array([1, 0.5, 0.25]),
        relation_scores=np.array([0.75, 0.25, 0.5]),
    )


def test_a_path_a_pil_image_and_a_tensor_give_the_commands_graph(predictor, predict, picture, photos, out):
    picture.save(path := photos / "a.png")
    predict()
    (expected,) = read(out / "graphs.jsonl")
    tensor = torch.from_numpy(np.array(picture)).permute(2, 0, 1)
    for image in (path, str(path), picture, picture.convert("RGBA"), tensor, tensor / 255):
        record = json.loads(predictor.predict(image).to_json())
        assert (record["entities"], record["relations"]) == (expected["entities"], expected["relations"])
    assert expected["relations"] and predictor.predict(path).file == "a.png"


def test_given_boxes_and_labels_are_kept(predictor, picture):
    names = list(predictor.vocabulary.labels[:2])
    for boxes in (BOXES, np.array(BOXES), torch.tensor(BOXES)):
        graph = predictor.predict(picture, boxes, names)
        assert graph.boxes.tolist() == BOXES
        assert sorted((subject, object) for subject, _, object in graph.triples()) == sorted(
            [tuple(names), tuple(names[::-1])]
        )
    assert (predictor.predict(picture, BOXES, [None, names[0]]).label_scores == 1).tolist() == [False, True]
    assert predictor.predict(picture, []).triples() == []


def test_a_run_without_pixels_takes_no_image(blind_run, picture):
    predictor = sgp.load(blind_run)
    assert len(predictor.predict(None, BOXES, predictor.vocabulary.labels[:2]).triples()) == 2
    with pytest.raises(sgp.SgpError, match="backbone=none"):
        predictor.predict(picture)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"image": "nowhere.jpg"}, "nowhere.jpg cannot be read"),
        ({"image": None}, "needs an image"),
        ({"image": b"bytes"}, "not bytes"),
        ({"image": torch.zeros(32, 32, 3)}, r"\[3, H, W\]"),
        ({"image": torch.full((3, 8, 8), -1.5)}, "do not normalise"),
        ({"image": torch.zeros(1).expand(3, 10_000, 10_000)}, "limit of 80,000,000 pixels"),
        ({"boxes": [1, 2, 3, 4]}, "their shape is"),
        ({"boxes": [[0, 0, float("nan"), 1]]}, r"boxes\[0\]"),
        ({"boxes": BOXES * 251}, "limit of 500"),
        ({"labels": ["a"]}, "labels need the boxes"),
        ({"boxes": BOXES, "labels": [None]}, "each of the 2 boxes"),
        ({"boxes": BOXES, "labels": [None, "unicorn"]}, "unknown label 'unicorn'"),
        ({"debias": float("nan")}, "finite"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, cause, predictor, picture):
    with pytest.raises(sgp.SgpError, match=cause):
        predictor.predict(**{"image": picture} | arguments)


def test_triples_are_each_pairs_best_by_the_product_of_scores(graph):
    assert graph.triple_scores().tolist() == [0.09375, 0.125, 0.25]
    assert graph.triples() == [("man", "on", "horse"), ("man", "near", "horse")]
    assert graph.triples(top=1) == [("man", "on", "horse")]


def test_networkx_has_a_node_for_each_box(graph):
    network = graph.to_networkx()
    assert dict(network.nodes(data="label")) == {0: "man", 1: "horse", 2: "man"}
    assert network.nodes[2] == {"label": "man", "box": [1, 2, 3, 4], "score": 0.25}
    assert list(network.edges(data=True)) == [
        (0, 1, {"predicate": "on", "score": 0.5}),
        (2, 1, {"predicate": "near", "score": 0.75}),
    ]


def test_json_is_a_line_of_the_graph_format(graph):
    record = json.loads(replace(graph, file="é.jpg").to_json())
    assert (record["file"], record["entities"][1]) == ("é.jpg", {"box": [5, 5, 20, 20], "label": "horse", "score": 0.5})
    assert record["relations"][0] == {"subject": 2, "object": 1, "predicate": "near", "score": 0.75}


def test_a_graph_draws_itself_on_its_picture(predictor, tmp_path):
    graph = predictor.predict(Image.new("RGB", (90, 60), (1, 2, 250)), BOXES)
    shown = np.asarray(Image.open(io.BytesIO(graph._repr_png_())).convert("RGB"))
    assert (shown == (1, 2, 250)).all(2).mean() > 0.3
    for name, start in {"a.PNG": b"\x89PNG", "a.pdf": b"%PDF"}.items():
        graph.draw(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(sgp.SgpError, match="png, jpg"):
        graph.draw(tmp_path / "a.doc")


def test_the_detectors_settings_choose_among_its_boxes(gpi_run, detector, picture):
    def boxes(**settings):
        settings = {"source": str(detector), "threshold": 0, "overlap": 1} | settings
        return sgp.load(gpi_run, detector=settings).predict(picture).boxes.tolist()

    every = boxes()
    assert len(every) == 8
    assert boxes(max_boxes=3) == every[:3]
    assert 0 < len(boxes(overlap=0.1)) < 8
    assert boxes(threshold=0.9999) == []
    with pytest.raises(sgp.SgpError, match=r"detector\.treshold"):
        boxes(treshold=0.5)


def test_the_detector_has_the_same_defaults_in_python_and_in_the_command():
    assert compose("predict", [])["detector"] == asdict(DetectorSettings())


def test_a_detector_with_missing_weights_is_refused(gpi_run, detector, picture, tmp_path):
    weights = shutil.copytree(detector, tmp_path / "headless") / "model.safetensors"
    save_file({key: value.clone() for key, value in load_file(weights).items() if "bbox" not in key}, weights)
    with pytest.raises(sgp.SgpError, match="not a trained detector"):
        sgp.load(gpi_run, detector={"source": str(weights.parent)}).predict(picture)


def test_importing_the_package_does_not_import_torch():
    code = "import sys, sgp; sgp.SceneGraph; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"
