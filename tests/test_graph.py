"""The data contract's accessors."""

import numpy as np
import pytest

from sgp.graph import Graphs, SceneGraph, Vocabulary

VOCABULARY = Vocabulary.of(["cat", "mat"], ["on", "near"])
BOXES = np.array([[0, 0, 4, 4], [2, 2, 8, 8]], np.float32)


def test_a_negative_index_counts_from_the_end():
    scenes = [SceneGraph(VOCABULARY, BOXES + n, np.arange(2), np.array([[0, 1, 1]]), image_id=str(n)) for n in range(4)]
    split = Graphs.of(VOCABULARY, scenes)
    assert split[-3].image_id == "1" and np.array_equal(split[-3].boxes, BOXES + 1)
    with pytest.raises(IndexError):
        split[-5]


def test_relationships_keep_each_triple_with_its_own_score():
    relations, scores = np.array([[0, 1, 1], [0, 1, 2], [1, 0, 2]]), np.array([0.5, 0.25, 0.125], np.float32)
    graph = SceneGraph(VOCABULARY, BOXES, np.arange(2), relations, np.ones(2, np.float32), scores)
    assert graph.relationships() == [(0, 1, "cat", "on", "mat", 0.5), (1, 0, "mat", "near", "cat", 0.125)]
    assert len(graph.triples()) == 2 and len(graph.relationships(min_score=0.2)) == 1
