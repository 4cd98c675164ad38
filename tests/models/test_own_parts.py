"""Each extension point, by `_target_`, through training, evaluation and prediction."""

import numpy as np
import pytest
import torch
import yaml

import sgp
from sgp.data.graph_file import read_graphs
from sgp.data.store import Store
from tests.detection.painted import VOCABULARY, painted_store, share_found, three_boxes
from tests.models import own_parts

COMMON = ["logger=none", "trainer.epochs=2", "trainer.batch_size=2", "trainer.learning_rate=0.02"]
FROZEN = ["backbone=tiny", "backbone.train=false", "backbone.size=32", "backbone.width=16"]
BASELINE = ["model=baseline", "model.width=16", "model.dropout=0", "model.feature_dropout=0"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store.open(painted_store(tmp_path_factory.mktemp("painted"), three_boxes, train=36, val=2, test=2))


@pytest.fixture
def train(store, tmp_path):
    """With a file of the user's in a config group, which names one of `own_parts`."""

    def train(group, kind, settings, *keys):
        section = {"name": "mine", "_target_": f"{own_parts.__name__}.{kind}", **settings}
        text = (
            f"# @package _global_\n{yaml.safe_dump({group: section})}" if group == "model" else yaml.safe_dump(section)
        )
        (tmp_path / "configs" / group).mkdir(parents=True)
        (tmp_path / "configs" / group / "mine.yaml").write_text(text)
        keys = [f"data.store={store.path}", *COMMON, *keys, f"{group}=mine", f"imports=[{own_parts.__name__}]"]
        return sgp.train(*keys, config_dir=tmp_path / "configs", run_dir=tmp_path / "run")

    return train


def checked_graph(run, store, task="sgcls"):
    """Of the first val image. Validation, evaluation and prediction must agree."""
    metrics = sgp.evaluate(checkpoint=run, split="val", task=task, export=True, report=False, logger="none")[task]
    for name in ("mAP50" if task == "sgdet" else "entity_accuracy", "R@20", "AP"):
        assert metrics[name] == pytest.approx(run.record.val[f"{task}/{name}"])
    _, evaluated = next(read_graphs(run.path / f"eval-val/{task}.jsonl", VOCABULARY))
    boxes = None if task == "sgdet" else store.split("val")[0].boxes
    graph = sgp.load(run).predict(store.image_paths("val")[0], boxes)
    assert graph.labels.tolist() == evaluated.labels.tolist()
    ours, theirs = ({each[:2]: each.score for each in found.relationships(top=6)} for found in (graph, evaluated))
    assert ours == pytest.approx(theirs, rel=5e-3)
    return graph


def has_learned(run, stage):
    first, last = (getattr(net, stage).state_dict() for net in (run.build_network(), run.load_network()))
    return any(not torch.equal(first[name], last[name]) for name in first)


def test_a_transform_changes_what_is_learned(train, store):
    run = train("augment", "Relabel", {"label": 2}, *FROZEN, *BASELINE, "trainer.monitor=predcls/AP")
    checked_graph(run, store)
    graph = sgp.load(run.path / "last.pt").predict(store.image_paths("val")[0], store.split("val")[0].boxes)
    assert graph.labels.tolist() == [2, 2, 2] and graph.label_scores.min() > 0.9


@pytest.mark.parametrize("trains", [False, True])
def test_a_backbone(train, store, trains):
    run = train("backbone", "Colours", {"size": 32, "train": trains, "channels": 10}, *BASELINE)
    assert run.record.network.backbone.widths == (10, 10) and has_learned(run, "backbone") == trains
    assert share_found(checked_graph(run, store), store.split("val")[0]) == 1


@pytest.mark.parametrize("learned", [False, True])
def test_a_pooler_that_is_not_symmetric(train, store, learned):
    run = train("pooler", "Centres", {"learned": learned}, *FROZEN, *BASELINE)
    assert has_learned(run, "pooler") == learned
    assert share_found(checked_graph(run, store), store.split("val")[0]) == 1


def test_a_detector_alone_and_under_a_baseline(train, store, tmp_path):
    keys = [*FROZEN, "detector.max_boxes=4", "trainer.epochs=3", "trainer.learning_rate=0.01"]
    alone = train("model", "Anchors", {"sides": [0.22, 0.44]}, *keys, "trainer.monitor=sgdet/mAP50")
    keys = [f"data.store={store.path}", *COMMON, *BASELINE, f"detector.source={alone.path}", "trainer.epochs=1"]
    for run in alone, sgp.train(*keys, "detector.max_boxes=4", run_dir=tmp_path / "baseline"):
        assert run.record.val["sgdet/mAP50"] > 80
        assert share_found(checked_graph(run, store, "sgdet"), store.split("val")[0]) == 1


@pytest.mark.parametrize("kind", ["OnMaps", "RefinesOnMaps"])
def test_a_model_reads_the_maps_of_a_frozen_backbone(train, store, tmp_path, kind):
    keys = FROZEN
    if kind == "RefinesOnMaps":
        untrained = [f"data.store={store.path}", *COMMON, *FROZEN, *BASELINE, "trainer.epochs=0"]
        keys = [f"baseline={sgp.train(*untrained, run_dir=tmp_path / 'baseline').path}"]
    run = train("model", kind, {}, *keys)
    assert not has_learned(run, "backbone")
    np.testing.assert_array_equal(checked_graph(run, store).labels, store.split("val")[0].labels)
