"""A whole split, on a file's boxes or the detector's."""

import json

import numpy as np
import pytest

from sgp.detection.pretrained import DetectorSettings
from sgp.engine.runs import Run
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.inference.sgdet import predict_split
from tests.prediction.lines import line, write


@pytest.fixture
def graphs(gpi_run, store, detector):
    runtime = Runtime.start(device="cpu")
    model, settings = Run.open(gpi_run).load_model(runtime.device), DetectorSettings(str(detector), threshold=0)
    return lambda boxes: dict(
        predict_split(model, store, "test", detector=settings, boxes=boxes, debias=0, runtime=runtime)
    )


def test_every_image_gets_the_graph_that_prediction_gives(graphs, predictor, store):
    found, truth = graphs(None), store.split("test")
    assert [graph.image_id for graph in found.values()] == list(truth.image_ids)
    ours, alone = json.loads(found[3].to_json()), predictor.predict(store.image_path(truth.files[3]))
    assert ours["relations"] == json.loads(alone.to_json())["relations"] != []
    assert found[3].boxes.tolist() == alone.boxes.tolist()


def test_a_boxs_score_multiplies_its_labels(graphs, predictor, store, tmp_path):
    truth = store.split("test")[2]
    scores = np.linspace(0.2, 0.9, len(truth.boxes))
    entities = [{"box": box, "score": score} for box, score in zip(truth.boxes.tolist(), scores, strict=True)]
    lines = [{"image_id": truth.image_id, "entities": entities}, {"image_id": "elsewhere", "entities": []}]
    ((index, graph),) = graphs(write(tmp_path / "boxes.jsonl", lines)).items()
    plain = predictor.predict(store.image_path(truth.file), truth.boxes)
    assert (index, graph.labels.tolist()) == (2, plain.labels.tolist())
    np.testing.assert_allclose(graph.label_scores, scores * plain.label_scores, rtol=1e-5)


@pytest.mark.parametrize(
    ("ids", "cause"), [([None], "image_id is missing"), ([7, 7], "repeated from line 1"), ([7], "none of the split's")]
)
def test_a_file_that_does_not_fit_the_split_is_refused(ids, cause, graphs, tmp_path):
    with pytest.raises(SgpError, match=cause):
        graphs(write(tmp_path / "boxes.jsonl", [line("a.png") | {"image_id": each} for each in ids]))
