"""Images of 120 objects, a third of which are of a class that is in no relation."""

from unittest import mock

import numpy as np
import pytest

import sgp
from sgp.data.store import Store
from sgp.graph import SceneGraph
from sgp.models.detectors.token_detector import TokenDetector
from tests.detection.painted import TINY, VOCABULARY, painted_store, share_found

KEYS = [*TINY, "backbone.size=48", "model.width=16", "trainer.max_pairs=200"]


def crowd(random):
    corners = 16 * np.stack(np.divmod(np.arange(120), 10), 1)
    boxes, labels = np.hstack([corners + 2, corners + 14]).astype(np.float32), random.permutation(120) % 3
    red, lime = (np.flatnonzero(labels == label) for label in (0, 1))
    return SceneGraph(VOCABULARY, boxes, labels, np.stack([red, lime, np.ones(40, int)], 1), size=(192, 192))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store.open(painted_store(tmp_path_factory.mktemp("crowded"), crowd, train=24, val=1, test=1))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    keys = ["model=detector", "model.layers=1", "model.matches=1", "trainer.epochs=8"]
    return sgp.train(f"data.store={store.path}", *KEYS, *keys, run_dir=tmp_path_factory.mktemp("run"))


def test_validation_evaluation_and_prediction_keep_enough_boxes_by_default(run, store):
    """With 30 boxes, mAP50 could not pass 26."""
    metrics = sgp.evaluate(checkpoint=run, task="sgdet", report=False, logger="none")
    assert run.record.val["sgdet/mAP50"] > 70 and metrics["sgdet"]["mAP50"] > 70
    assert metrics["per_label"]["sgdet"]["blue"]["AP50"] > 70
    graph = sgp.load(run).predict(store.image_paths("test")[0])
    assert len(graph.boxes) >= 120 and share_found(graph, store.split("test")[0]) > 0.8


def test_a_detector_that_trains_with_a_relation_model_still_gets_every_box(store, tmp_path):
    keys = ["model=baseline", "detector.source=auto", "detector.max_boxes=4", "trainer.epochs=1"]
    with mock.patch.object(TokenDetector, "loss", autospec=True, side_effect=TokenDetector.loss) as loss:
        run = sgp.train(f"data.store={store.path}", *KEYS, *keys, "trainer.batch_size=12", run_dir=tmp_path)
    (phase,) = run.record.phases
    assert {"detector", "relation_model"} <= set(phase.trains)
    truths = [call.args[2] for call in loss.call_args_list]
    assert [(truth.counts, truth.labels.bincount().tolist()) for truth in truths] == [((120,) * 12, [480] * 3)] * 2
