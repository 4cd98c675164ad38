"""The shared layers and the loader's bounds, against their plain statements."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sgp.batch import Packing
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader, Tables
from sgp.data.sampling import BatchIndices, sample_boxes
from sgp.graph import Graphs, SceneGraph, Vocabulary
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.layers.padding import to_packed, to_padded
from sgp.models.losses import ClassCounts
from tests.models import made

pytestmark = pytest.mark.quick


def graphs_of(counts, seed=0):
    random = np.random.default_rng(seed)
    return Graphs.of(made.VOCABULARY, [made.graph(count, random) for count in counts])


def dense_prior(graphs, m):
    """[C, C, R] by counting every pair."""
    counts, candidates = np.zeros((5, 5, 4)), np.zeros((5, 5))
    for graph in (each for each in graphs if len(each.relations)):
        for pair in permutations(graph.labels, 2):
            candidates[pair] += 1
        for subject, object_, predicate in graph.relations:
            counts[graph.labels[subject], graph.labels[object_], predicate] += 1
    if m is None:
        counts[..., 0] = candidates + 1
        return counts / counts.sum(-1, keepdims=True)

    def estimate(seen, prior):
        return (seen + m * prior / prior.sum(-1, keepdims=True)) / (seen.sum(-1, keepdims=True) + m)

    counts[..., 0] = candidates - counts.sum(-1)
    overall = estimate(counts.sum((0, 1)), np.ones(4))
    by_subject, by_object = (estimate(counts.sum(axis, keepdims=True), overall) for axis in (1, 0))
    return estimate(counts, by_subject * by_object / overall)


@pytest.mark.parametrize("smoothing", [None, 3.0])
def test_the_frequency_bias_equals_a_dense_table_and_survives_a_checkpoint(smoothing):
    graphs, bias, reloaded = graphs_of([3, 2, 0, 3]), *(FrequencyBias(made.VOCABULARY, smoothing) for _ in "ab")
    bias.prepare(graphs, None)
    reloaded.load_state_dict(bias.state_dict())
    assert 0 < len(bias.pairs) < 25  # so that pairs which never occurred are tested too
    subjects, objects = torch.cartesian_prod(torch.arange(5), torch.arange(5)).T
    expected = torch.from_numpy(dense_prior(graphs, smoothing)).float().view(25, 4)
    assert_close(reloaded(subjects, objects).exp(), expected)


def test_the_frequency_bias_of_a_large_vocabulary_is_as_small_as_its_data():
    vocabulary = Vocabulary.of(map(str, range(1703)), map(str, range(310)))
    scene = SceneGraph(vocabulary, np.zeros((2, 4)), np.array([5, 1700]), np.array([[0, 1, 310]]))
    bias = FrequencyBias(vocabulary, 1.0)
    bias.prepare(Graphs.of(vocabulary, [scene]), None)
    assert sum(buffer.nbytes for buffer in bias.state_dict().values()) < 5e6
    assert bias(torch.tensor([5]), torch.tensor([1700])).argmax() == 310


@pytest.mark.parametrize("shape", [None, (16, 64)])
def test_padded_sequences_hold_each_images_rows(shape):
    packing = Packing.of([2, 0, 3], shape)
    rows = torch.arange(1.0, len(packing.node_graph) + 1)[:, None]
    sequences, padding = to_padded(rows, packing)
    assert sequences[:, :3, 0].tolist() == [[1, 2, 0], [0, 0, 0], [3, 4, 5]] and not sequences[:, 3:].any()
    assert (~padding).sum(1).tolist() == [2, 1, 3]
    assert torch.equal(to_packed(sequences, packing)[:5], rows[:5])


def test_a_step_on_crowded_images_takes_a_sample_of_their_boxes_with_the_right_rows():
    graphs, images = graphs_of([4, 30, 12]), np.array([2, 1, 0])
    indices = BatchIndices(images, np.zeros(3, bool), max_pairs=130)
    assert sample_boxes(graphs, replace(indices, max_pairs=2000)) is None
    assert [len(boxes) for boxes in sample_boxes(graphs, indices)] == [8, 8, 4]

    whole = Packing.of(graphs.box_counts)
    ends = torch.stack([whole.subject, whole.object], 1)[whole.unordered_pairs()[0]]
    features = torch.arange(46.0)[:, None], ends.float()  # each row says which boxes it belongs to
    loader = Loader(Boxes(graphs), tables=Tables(features=features))
    batch, targets = next(loader.examples([indices]))
    rows = batch.features.boxes[:, 0].long()
    pairs = torch.stack([rows[batch.packing.subject], rows[batch.packing.object]], 1)
    assert len(pairs) == 124 and torch.equal(batch.features.unions.long(), pairs.sort(1).values)
    assert np.array_equal(batch.boxes, graphs.boxes[rows]) and np.array_equal(targets.labels, graphs.labels[rows])
    annotated = dict(zip(map(tuple, graphs.relation_ends.tolist()), graphs.relations[:, 2].tolist(), strict=True))
    assert targets.predicates.argmax(1).tolist() == [annotated.get(tuple(pair), 0) for pair in pairs.tolist()]


def test_class_counts_count_unannotated_pairs_as_no_relation():
    scene = SceneGraph(made.VOCABULARY, np.zeros((3, 4)), np.array([0, 0, 2]), np.array([[0, 1, 1], [0, 1, 3]]))
    counts = ClassCounts.of(Graphs.of(made.VOCABULARY, [scene]), torch.device("cpu"))
    assert counts.labels.tolist() == [2, 0, 1, 0, 0] and counts.predicates.tolist() == [5, 1, 0, 1]
