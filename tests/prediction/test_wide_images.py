"""A run with `backbone.keep_aspect`, on images that are twice as wide as they are high."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import JpegImagePlugin

import sgp as package
from sgp.apps.export.onnx_session import OnnxSession
from sgp.data.graph_file import read_graphs
from sgp.data.store import Store
from tests.commands import ROOT, sgp
from tests.detection.painted import TINY, VOCABULARY, painted_store, share_found, three_boxes
from tests.prediction.test_export import same_triples

QUIET = {"logger": "none", "report": False}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return Store.open(painted_store(tmp_path_factory.mktemp("wide"), three_boxes, train=24, val=3, test=3))


@pytest.fixture(scope="module")
def run(wide, tmp_path_factory):
    runs, keys = tmp_path_factory.mktemp("runs"), [f"data.store={wide.path}", "model.width=16", "logger=none"]
    own = [*TINY, "backbone.size=48", "backbone.keep_aspect=true", "model.layers=1", "trainer.epochs=8"]
    detector = package.train(*keys, *own, model="detector", run_dir=runs / "detector")
    keys += [f"detector.source={detector.path}", "detector.max_boxes=4", "trainer.epochs=2", "trainer.batch_size=2"]
    return package.train(*keys, model="baseline", run_dir=runs / "baseline")


def graphs_in(path):
    return [graph for _, graph in read_graphs(path, VOCABULARY)]


def test_evaluation_prediction_and_onnx_find_the_boxes_and_give_one_ranking_under_tde(run, wide, out):
    package.evaluate(checkpoint=run, task="sgdet", tde=True, export=True, run_dir=out / "eval", **QUIET)
    sgp("export", f"checkpoint={run.path}", "tde=true", f"run_dir={out}")
    session = OnnxSession(out / "model.onnx")
    predictor, path = package.load(run), wide.image_paths("test")[-1]
    for truth, evaluated in zip(wide.split("test"), graphs_in(out / "eval/sgdet.jsonl"), strict=True):
        image = wide.image(truth.file)
        predicted = predictor.predict(image, tde=True)
        assert not same_triples(predicted, predictor.predict(image))
        for graph in evaluated, session(image):
            assert share_found(graph, truth) == 1 and graph.triples(3) == predicted.triples(3)
            assert same_triples(graph, predicted) and same_triples(predicted, graph)

    sgp("predict", f"checkpoint={run.path}", f"images={path}", "tde=true", "drawings=none", f"run_dir={out / 'all'}")
    assert same_triples(*graphs_in(out / "all/graphs.jsonl"), predicted)
    (script,) = re.findall(r"```python.*?\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", script, out / "model.onnx", path], text=True)
    first = predicted.relationships()[0]
    assert printed.startswith(f"{first.score:.2f} {first.subject} {predicted.boxes[first[0]].round()} ")


def test_a_12_megapixel_jpeg_is_reduced_as_it_is_decoded_and_keeps_its_own_pixels(run, tmp_path, monkeypatch):
    def large(random):
        graph = three_boxes(random)
        return replace(graph, boxes=51 * graph.boxes, size=(4896, 2448))

    store, decoded, load = (
        Store.open(painted_store(tmp_path, large, "jpg", test=1)),
        [],
        JpegImagePlugin.JpegImageFile.load,
    )
    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", lambda self: decoded.append(self.size) or load(self))
    package.evaluate(
        f"data.store={store.path}", checkpoint=run, task="sgdet", export=True, run_dir=tmp_path / "a", **QUIET
    )
    assert set(decoded) == {(612, 306)}
    decoded.clear()
    sgp("predict", f"checkpoint={run.path}", f"images={store.images}", "drawings=none", f"run_dir={tmp_path / 'b'}")
    assert set(decoded) == {(612, 306)}
    evaluated, predicted = (graphs_in(tmp_path / file)[0] for file in ("a/sgdet.jsonl", "b/graphs.jsonl"))
    assert share_found(predicted, store.split("test")[0]) == 1
    np.testing.assert_allclose(evaluated.boxes, predicted.boxes, atol=1)

    decoded.clear()
    graphs = package.load(run).predict_many(store.image_paths("test") * 3, batch_size=3)
    first = next(graphs)
    assert decoded.count((4896, 2448)) == decoded.count((612, 306)) // 3  # only the graph in hand has its whole image
    assert first.image.size == first.size == (4896, 2448) and same_triples(first, predicted)
