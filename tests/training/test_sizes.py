"""Large vocabularies and crowded images."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sgp.data.sampling import MAX_PAIRS, in_order
from sgp.data.targets import PredicateTargets
from sgp.graph import MAX_BOXES, Graphs, SceneGraph, Vocabulary
from sgp.training.step import Step
from tests.commands import sgp
from tests.training.run_files import metrics_of
from tests.training.stores import changed_store, evaluate, train

GQA_SIZED = Vocabulary.of(
    [f"label {number}" for number in range(1703)], [f"predicate {number}" for number in range(310)]
)


def crowded(count, vocabulary):
    random = np.random.default_rng(count)
    corners = random.uniform(0, 60, (count, 2))
    boxes = np.hstack([corners, corners + 20]).astype(np.float32)
    return SceneGraph(vocabulary, boxes, np.zeros(count, int), np.array([[0, 1, 1]]), size=(96, 96))


def test_a_run_s_size_follows_the_label_pairs_that_occur(few):
    changed_store("few.h5", few / "few.h5", lambda _, graph: replace(graph, vocabulary=GQA_SIZED), GQA_SIZED)
    train("run_dir=wide")
    assert (few / "wide/best.pt").stat().st_size < 2e7  # a dense prior alone would take 3.6 GB


@pytest.mark.quick
def test_targets_take_memory_for_relations_and_none_for_pairs():
    targets = PredicateTargets(Graphs.of(GQA_SIZED, [crowded(MAX_BOXES, GQA_SIZED)] * 100))
    assert sum(value.nbytes for value in vars(targets).values() if isinstance(value, np.ndarray)) < 100 * 64
    assert targets.dense(np.array([0, 1]), np.ones(2, bool), 3, torch.device("cpu")).nonzero().tolist() == [
        [0, 1],
        [1, 0],
    ]


@pytest.mark.quick
def test_a_batch_outside_training_ends_at_its_limit_of_pairs():
    counts = [100] * 7 + [MAX_BOXES, 2, 2]
    assert 5 * 9900 <= MAX_PAIRS < 6 * 9900
    batches = in_order(np.array(counts), 64)
    assert [batch.tolist() for batch in batches] == [[0, 1, 2, 3, 4], [5, 6], [7], [8, 9]]


def test_an_image_at_the_limit_of_boxes_trains_in_bounded_steps_and_is_scored_whole(few, monkeypatch):
    def crowd(index, graph):
        is_chosen = index == 0 and "val" not in graph.file
        return (
            replace(crowded(MAX_BOXES, graph.vocabulary), image_id=graph.image_id, file=graph.file)
            if is_chosen
            else graph
        )

    changed_store("few.h5", few / "few.h5", crowd)
    keys = ["data.store=few.h5", "model.width=4", "trainer.epochs=1", "trainer.batch_size=16", "logger=none"]
    step, pairs = Step.__call__, []
    monkeypatch.setattr(Step, "__call__", lambda *each: pairs.append(len(each[1].packing.subject)) or step(*each))
    sgp("train", *keys, "model=baseline", "backbone=none", "model.label_width=4", "run_dir=blind")
    sgp("train", *keys, "model=gpi_neighbor_attention", "baseline=blind", "run_dir=gpi")
    assert len(pairs) == 2 and 49_000 < min(pairs) <= max(pairs) <= 50_000
    evaluate("checkpoint=gpi")
    assert metrics_of(few / "gpi")["protocol"]["images"] == 6
