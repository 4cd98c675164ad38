"""`sgp export`."""

import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

import sgp as package
from sgp.apps.export.exporter import Exporter
from sgp.apps.export.onnx_session import OnnxSession
from sgp.data.images import load_image
from sgp.models.relations.baseline import Baseline
from sgp.runs.run import Run
from tests.commands import ROOT, sgp

TIE = 0.005  # scores closer than this share are tied: features are rounded to half precision, which has 0.001


def same_triples(first, second):
    """Whether `second` has each of the best triples of `first`, on the same boxes, and with a tied score."""

    def same(a, b):
        return (
            (a.subject, a.predicate, a.object) == (b.subject, b.predicate, b.object)
            and abs(a.score - b.score) <= TIE * b.score
            and np.allclose(first.boxes[list(a[:2])], second.boxes[list(b[:2])], atol=0.5)
        )

    ours, theirs = first.relationships(top=20), second.relationships()
    return len(ours) == len(theirs[:20]) and all(any(same(a, b) for b in theirs) for a in ours)


def test_onnxruntime_gives_pytorchs_graphs_for_any_number_of_boxes(sgdet_run, store, out):
    images = [load_image(path, upright=True).resize((200, 120)) for path in store.image_paths("test")]
    best = [graph.label_scores.max() for graph in package.load(sgdet_run).predict_many(images)]
    threshold = round(float(np.mean(np.sort(best)[2:4])), 6)  # three images get no box
    keys = f"detector.threshold={threshold}", "debias=0.5"
    sgp("export", f"checkpoint={sgdet_run}", *keys, f"run_dir={out}")

    session = OnnxSession(out / "model.onnx")
    predictor, boxes = package.load(sgdet_run, detector={"threshold": threshold}), []
    for image in images:
        found, expected = session(image), predictor.predict(image, debias=0.5)
        boxes.append(count := len(expected.boxes))
        assert (len(found.boxes), len(found.relations)) == (count, count * (count - 1))
        assert same_triples(found, expected) and same_triples(expected, found)
        assert (np.diff(found.triple_scores()) <= 1e-7).all()
    assert 0 in boxes and len(set(boxes)) > 2

    metadata = session.session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["labels"]) == list(store.vocabulary.labels)
    assert json.loads(metadata["predicates"]) == list(store.vocabulary.predicates)
    assert [path.name for path in out.glob("[!.]*")] == ["model.onnx"]
    assert str(ROOT).encode() not in (out / "model.onnx").read_bytes()

    images[np.argmax(boxes)].save(path := out / "a.png")
    (script,) = re.findall(r"```python.*?\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    alone = f"{script}\nassert not {{'sgp', 'torch'}} & set(sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", alone, out / "model.onnx", path], text=True)
    first = predictor.predict(path, debias=0.5).relationships()[0]
    assert re.match(rf"{first.score:.2f} {first.subject} \[.*\] {first.predicate} {first.object} ", printed)

    with mock.patch.object(Exporter, "_trace", lambda _, path: shutil.copy(out / "model.onnx", path)):  # it is slow
        other = sgp("export", f"checkpoint={sgdet_run}", "detector.threshold=0", f"run_dir={out / 'no'}", check=False)
        assert "onnxruntime and PyTorch differ" in other.error
        said = sgp("export", f"checkpoint={sgdet_run}", *keys, "int8=true", f"run_dir={out / 'int8'}").err
    assert re.search(r"F1 on val is \d+\.\d in 8 bits, and \d+\.\d in PyTorch", said)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(out / "int8/model.onnx").graph.node}
    found, expected = (each(images[np.argmax(boxes)]) for each in (OnnxSession(out / "int8/model.onnx"), session))
    assert found.label_scores.max() == pytest.approx(expected.label_scores.max(), rel=0.1)


def test_what_cannot_be_exported_is_refused_by_name(sgdet_run, baseline_run, detector, out):
    for run, keys, cause in [
        (baseline_run, [], "no detector of its own"),
        (sgdet_run.with_name("detector"), [], "predicts no relations"),
        (sgdet_run, [f"detector.source={detector}"], "closed-set detector"),
        (sgdet_run, ["detector.max_boxes=101"], "from 2 to 100"),
    ]:
        error = sgp("export", f"checkpoint={run}", *keys, f"run_dir={out}", check=False).error
        assert f"model={Run.open(run).model_name} of {run} cannot be exported" in error and cause in error
    assert not out.exists()


def test_a_model_that_branches_on_values_is_refused_by_name(sgdet_run, out):
    forward = Baseline.forward
    with mock.patch.object(Baseline, "forward", lambda self, batch: batch.boxes.sum() >= 0 and forward(self, batch)):
        outcome = sgp("export", f"checkpoint={sgdet_run}", f"run_dir={out}", check=False)
    assert "model=baseline" in outcome.error and "ONNX cannot express" in outcome.error
    assert len(outcome.err.splitlines()) < 5 and not (out / "model.onnx").exists()


def test_a_file_of_the_users_own_is_kept(sgdet_run, out):
    out.mkdir()
    (out / "model.onnx").write_text("mine")
    error = sgp("export", f"checkpoint={sgdet_run}", f"run_dir={out}", check=False).error
    assert "sgp did not write it" in error
    assert (out / "model.onnx").read_text() == "mine"
