from pathlib import Path

import numpy as np

from sgp.data.readers.shapes import VOCABULARY, relate
from sgp.data.store import Store
from tests.commands import sgp


def generate(name, *options):
    sizes = ["data.train=6", "data.val=2", "data.test=2"]
    sgp("preprocess", "data=shapes", f"data.store={name}.h5", *sizes, "report=false", *options)
    return Store.open(Path(f"{name}.h5"))


def test_the_seed_picks_the_scenes():
    first, again, other = generate("a"), generate("b", "seed=0"), generate("c", "seed=1")
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert first.has_captions
    assert len(first.image_paths("train")) == 6


def test_relations_follow_from_the_boxes():
    boxes = np.array([[0, 0, 14, 14], [0, 20, 14, 34], [72, 72, 96, 96]])
    found = {(s, VOCABULARY.predicates[p], o) for s, o, p in relate(boxes).tolist()}
    far = {(s, "far from", o) for s, o in ((0, 2), (2, 0), (1, 2), (2, 1))}
    assert found == {(0, "above", 1), (1, "below", 0), *far}


def test_a_scene_has_one_theme_and_two_boxes_that_give_it_away(shapes):
    for graph in Store.open(shapes).split("train"):
        assert len(set(graph.labels // 4)) == 1
        assert np.count_nonzero(graph.labels % 4 < 2) >= 2


def test_a_share_for_test_is_taken_from_train():
    sgp("preprocess", "data=shapes", "data.train=10", "data.val=1", "data.test=0.2", "data.store=s.h5", "report=false")
    assert [len(graphs) for graphs in Store.open("s.h5").splits.values()] == [8, 1, 2]
