"""`sgp.load(RUN).predict(...)` and the graph that it gives."""

import io
import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from unittest import mock

import networkx as nx
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import sgp
from sgp.api.config import compose
from sgp.graph import Vocabulary
from sgp.models.backbones.backbone import Backbone
from sgp.models.detectors.selection import DetectorSettings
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


def test_every_form_of_an_image_gives_the_commands_graph(predictor, predict, image, images, out):
    image.save(path := images / "a.png")
    predict()
    (expected,) = read(out / "graphs.jsonl")
    tensor = torch.from_numpy(np.array(image)).permute(2, 0, 1)
    files = path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes())
    arrays = np.array(image), np.array(image) / 255, np.array(image)[:, :, ::-1].copy()[:, :, ::-1]
    for form in (*files, image, image.convert("RGBA"), tensor, tensor / 255, *arrays):
        record = json.loads(predictor.predict(form).to_json())
        assert (record["entities"], record["relations"]) == (expected["entities"], expected["relations"])
    assert expected["relations"] and predictor.predict(path).file == "a.png"


def test_given_boxes_and_labels_are_kept(predictor, image):
    names = list(predictor.vocabulary.labels[:2])
    for boxes in (BOXES, np.array(BOXES), torch.tensor(BOXES)):
        graph = predictor.predict(image, boxes, names)
        assert graph.boxes.tolist() == BOXES
        assert sorted((subject, object) for subject, _, object in graph.triples()) == sorted(
            [tuple(names), tuple(names[::-1])]
        )
    assert (predictor.predict(image, BOXES, [None, names[0]]).label_scores == 1).tolist() == [False, True]
    assert predictor.predict(image, []).triples() == []


def test_a_run_without_pixels_takes_the_images_size_or_warns(geometry_run, image, caplog):
    predictor = sgp.load(geometry_run)
    labels = predictor.vocabulary.labels[:2]
    expected = predictor.predict(image, BOXES, labels).relation_scores.tolist()
    assert predictor.predict(None, BOXES, labels, image_size=image.size).relation_scores.tolist() == expected
    assert "image_size" not in caplog.text
    for _ in range(2):
        assert predictor.predict(None, BOXES, labels).relation_scores.tolist() != expected
    assert caplog.text.count("image_size=") == 1
    with pytest.raises(sgp.SgpError, match="backbone=none"):
        predictor.predict(image, BOXES)


def test_many_images_go_through_one_backbone_pass_a_batch(sgdet_run, store):
    predictor, paths = sgp.load(sgdet_run), store.image_paths("test")[:5]
    with mock.patch.object(Backbone, "forward", autospec=True, side_effect=Backbone.forward) as passes:
        graphs = list(predictor.predict_many(paths, batch_size=3))
    assert [len(call.args[1]) for call in passes.call_args_list] == [3, 2]
    for graph, path in zip(graphs, paths, strict=True):
        alone = predictor.predict(path)
        assert (graph.file, graph.image, graph.triples(3)) == (path.name, alone.image, alone.triples(3))
        np.testing.assert_allclose(graph.boxes[:3], alone.boxes[:3], atol=0.1)


def test_an_endless_source_may_reuse_its_buffer_and_close_its_files(predictor, store):
    paths = store.image_paths("test")[:4]
    expected = [np.array(Image.open(path).convert("RGB")) for path in paths]

    def camera():
        buffer = np.empty_like(expected[0])
        for path, pixels in itertools.cycle(zip(paths, expected, strict=True)):
            buffer[:] = pixels
            yield buffer
            with path.open("rb") as file:
                yield file

    graphs = itertools.islice(predictor.predict_many(camera()), 8)
    assert np.array_equal([graph.image for graph in graphs], np.repeat(expected, 2, axis=0))


def test_a_bad_image_among_many_is_named_after_the_graphs_before_it(predictor, image):
    graphs = predictor.predict_many([image, 7, image])
    assert next(graphs).size == image.size
    with pytest.raises(sgp.SgpError, match=r"images\[1\]: .*not this int"):
        next(graphs)
    with pytest.raises(sgp.SgpError, match="for one image, use predict"):
        predictor.predict_many("a.jpg")


def test_min_score_leaves_out_weak_relations_everywhere(predictor, predict, image, images, out):
    image.save(images / "a.png")
    whole = predictor.predict(image)
    min_score = float(np.mean(whole.triple_scores()[1:3]))
    predict(min_score=min_score)
    written = sgp.SceneGraph.from_json((out / "graphs.jsonl").read_text(), predictor.vocabulary)
    for graph in (
        written,
        predictor.predict(image, min_score=min_score),
        *predictor.predict_many([image], min_score=min_score),
    ):
        assert graph.relations.tolist() == whole.relations[:2].tolist() and len(graph.boxes) == len(whole.boxes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"image": "nowhere.jpg"}, "nowhere.jpg cannot be read"),
        ({"image": None}, "an image is needed"),
        ({"image": b"bytes"}, "the data cannot be read as an image"),
        ({"image": io.StringIO("text")}, "not this StringIO"),
        ({"image": np.zeros((3, 32, 32), np.uint8)}, r"\[H, W, 3\]"),
        ({"image": np.full((8, 8, 3), 200.0)}, "floats from 0 to 1"),
        ({"image_size": (64, 64)}, "one or the other"),
        ({"min_score": 20}, "min_score=20"),
        ({"image": torch.zeros(32, 32, 3)}, r"\[3, H, W\]"),
        ({"image": torch.full((3, 8, 8), -1.5)}, "do not normalise"),
        ({"image": torch.zeros(1).expand(3, 10_000, 10_000)}, "limit of 80,000,000 pixels"),
        ({"boxes": [1, 2, 3, 4]}, "their shape is"),
        ({"boxes": [[0, 0, float("nan"), 1]]}, r"boxes\[0\]"),
        ({"boxes": BOXES * 251}, "limit of 500"),
        ({"labels": ["a"]}, "labels need the boxes"),
        ({"boxes": BOXES, "labels": [None]}, "each of the 2 boxes"),
        ({"boxes": BOXES, "labels": [None, "unicorn"]}, "unknown label 'unicorn'"),
        ({"debias": float("nan")}, "debias=nan"),
        ({"debias": 5}, "debias=5"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, cause, predictor, image):
    with pytest.raises(sgp.SgpError, match=cause):
        predictor.predict(**{"image": image} | arguments)


def test_triples_are_each_pairs_best_by_the_product_of_scores(graph):
    assert graph.triple_scores().tolist() == [0.09375, 0.125, 0.25]
    assert graph.triples() == [("man", "on", "horse"), ("man", "near", "horse")]
    assert graph.triples(top=1) == [("man", "on", "horse")]


def test_networkx_has_a_node_for_each_box(graph):
    network, corners = graph.to_networkx(), {"x1": 1, "y1": 2, "x2": 3, "y2": 4}
    assert dict(network.nodes(data="label")) == {0: "man", 1: "horse", 2: "man"}
    assert network.nodes[2] == {"label": "man", "box": "[1.0, 2.0, 3.0, 4.0]", "score": 0.25} | corners
    assert dict(nx.parse_graphml("".join(nx.generate_graphml(network)), int).nodes) == dict(network.nodes)
    assert list(network.edges(data=True)) == [
        (0, 1, {"predicate": "on", "score": 0.5, "triple_score": 0.25}),
        (2, 1, {"predicate": "near", "score": 0.75, "triple_score": 0.09375}),
    ]


def test_json_is_a_line_of_the_graph_format(graph):
    record = json.loads(replace(graph, file="é.jpg").to_json())
    assert (record["file"], record["entities"][1]) == ("é.jpg", {"box": [5, 5, 20, 20], "label": "horse", "score": 0.5})
    relation = {"subject": 2, "object": 1, "predicate": "near", "score": 0.75, "triple_score": 0.09375}
    assert record["relations"][0] == relation


def test_a_graph_draws_itself_on_its_image(predictor, tmp_path):
    graph = predictor.predict(Image.new("RGB", (90, 60), (1, 2, 250)), BOXES)
    shown = np.asarray(Image.open(io.BytesIO(graph._repr_png_())).convert("RGB"))
    assert (shown == (1, 2, 250)).all(2).mean() > 0.3
    for name, start in {"a.PNG": b"\x89PNG", "a.pdf": b"%PDF"}.items():
        graph.draw(tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(sgp.SgpError, match="png, jpg"):
        graph.draw(tmp_path / "a.doc")


def test_the_detectors_settings_choose_among_its_boxes(gpi_run, detector, image):
    def boxes(**settings):
        settings = {"source": str(detector), "threshold": 0, "overlap": 1} | settings
        return sgp.load(gpi_run, detector=settings).predict(image).boxes.tolist()

    every = boxes()
    assert len(every) == 8
    assert boxes(max_boxes=3) == every[:3]
    assert 0 < len(boxes(overlap=0.1)) < 8
    assert boxes(threshold=0.9999) == []
    with pytest.raises(sgp.SgpError, match=r"detector\.treshold"):
        boxes(treshold=0.5)


def test_the_detector_has_the_same_defaults_in_python_and_in_the_command():
    assert compose("predict", [])["detector"] == asdict(DetectorSettings())


def test_a_detector_with_missing_weights_is_refused(gpi_run, detector, image, tmp_path):
    weights = shutil.copytree(detector, tmp_path / "headless") / "model.safetensors"
    save_file({key: value.clone() for key, value in load_file(weights).items() if "bbox" not in key}, weights)
    with pytest.raises(sgp.SgpError, match="not a trained Yolos"):
        sgp.load(gpi_run, detector={"source": str(weights.parent)}).predict(image)


def test_importing_the_package_does_not_import_torch():
    code = "import sys, sgp; sgp.SceneGraph; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"
