"""A whole split, on a file's boxes or the detector's."""

import numpy as np
import pytest

import sgp
from sgp.data.graph_file import read_graphs
from sgp.errors import SgpError
from tests.prediction.lines import line, write


@pytest.fixture
def graphs(gpi_run, store, detector, tmp_path):
    """What `sgp eval task=sgdet` exports, by the image's index."""

    def export(boxes):
        keys = {"boxes": boxes, "detector": {"source": detector, "threshold": 0}, "run_dir": tmp_path / "out"}
        sgp.evaluate(checkpoint=gpi_run, task="sgdet", export=True, report=False, logger="none", **keys)
        lines = read_graphs(tmp_path / "out/sgdet.jsonl", store.vocabulary)
        return {store.split("test").image_ids.index(graph.image_id): graph for _, graph in lines}

    return export


def test_every_image_gets_the_graph_that_prediction_gives(graphs, predictor, store):
    found, truth = graphs(None), store.split("test")
    assert [graph.image_id for graph in found.values()] == list(truth.image_ids)
    alone = predictor.predict(store.image_path(truth.files[3]))
    assert found[3].triples(5) == alone.triples(5) != []
    np.testing.assert_allclose(found[3].triple_scores(), alone.triple_scores(), atol=2e-3)
    assert found[3].boxes.tolist() == alone.boxes.tolist()


def test_a_boxs_score_multiplies_its_labels(graphs, predictor, store, tmp_path):
    truth = store.split("test")[2]
    scores = np.linspace(0.2, 0.9, len(truth.boxes))
    entities = [{"box": box, "score": score} for box, score in zip(truth.boxes.tolist(), scores, strict=True)]
    lines = [{"image_id": truth.image_id, "entities": entities}, {"image_id": "elsewhere", "entities": []}]
    ((index, graph),) = graphs(write(tmp_path / "boxes.jsonl", lines)).items()
    plain = predictor.predict(store.image_path(truth.file), truth.boxes)
    assert (index, graph.labels.tolist()) == (2, plain.labels.tolist())
    np.testing.assert_allclose(graph.label_scores, scores * plain.label_scores, rtol=5e-3)


@pytest.mark.parametrize(
    ("ids", "cause"), [([None], "image_id is missing"), ([7, 7], "repeated from line 1"), ([7], "none of the split's")]
)
def test_a_file_that_does_not_fit_the_split_is_refused(ids, cause, graphs, tmp_path):
    with pytest.raises(SgpError, match=cause):
        graphs(write(tmp_path / "boxes.jsonl", [line("a.png") | {"image_id": each} for each in ids]))
