"""A store that has boxes and no relations."""

from dataclasses import replace

import pytest
import torch

import sgp
from sgp.data.store import Store
from sgp.graph import Vocabulary
from tests import commands
from tests.detection.painted import TINY, VOCABULARY, painted_store, share_found, three_boxes
from tests.prediction.lines import read

QUIET = {"logger": "none", "report": False}


def only_boxes(random):
    graph = three_boxes(random)
    return replace(graph, vocabulary=Vocabulary.of(VOCABULARY.labels, []), relations=graph.relations[:0])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store.open(painted_store(tmp_path_factory.mktemp("boxes"), only_boxes, train=24, val=3, test=3))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    keys = [*TINY, "backbone.size=32", "model=detector", "model.width=16", "model.layers=1", "trainer.epochs=8"]
    return sgp.train(f"data.store={store.path}", *keys, run_dir=tmp_path_factory.mktemp("run"))


def test_it_trains_a_detector_that_is_evaluated_and_predicts(run, store, tmp_path):
    metrics = sgp.evaluate(checkpoint=run, **QUIET)
    assert metrics["sgdet"]["mAP50"] > 70 and metrics["sgcls"]["entity_accuracy"] == 100
    image, truth = store.image_paths("test")[0], store.split("test")[0]
    commands.sgp("predict", f"checkpoint={run.path}", f"images={image}", "drawings=svg", f"run_dir={tmp_path}")
    (line,), graph = read(tmp_path / "graphs.jsonl"), sgp.load(run).predict(image)
    assert share_found(graph, truth) == 1 and graph.triples() == []
    assert len(line["entities"]) == len(graph.boxes) and line["relations"] == []


@pytest.mark.parametrize("model", ["baseline", "frequency", "gpi_linguistic"])
def test_it_trains_no_other_model(store, tmp_path, model):
    with pytest.raises(sgp.SgpError, match="no relations, so it can train only model=detector"):
        sgp.train(f"data.store={store.path}", *TINY, model=model, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_init_from_carries_its_detector_into_a_run_with_relations(run, tmp_path):
    store = painted_store(tmp_path, three_boxes, train=4, val=3)
    keys = [f"data.store={store}", "model=baseline", "model.width=16", "trainer.epochs=0", "logger=none"]
    new = sgp.train(*keys, init_from=run, run_dir=tmp_path / "run")
    before, after = (each.load_network().up_to("detector") for each in (run, new))
    torch.testing.assert_close(dict(after.named_parameters()), dict(before.named_parameters()))
    assert new.tasks == ("predcls", "sgcls", "sgdet") and new.record.val["sgdet/mAP50"] > 70
