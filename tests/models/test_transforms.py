"""An example's image, boxes, labels and relations change together."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from sgp.data.examples import Example
from sgp.data.transforms import Augment, apply
from sgp.graph import Graphs, SceneGraph, Vocabulary
from tests.detection.painted import VOCABULARY, paint

pytestmark = pytest.mark.quick
BOXES = np.array([[10, 10, 30, 40], [50, 20, 80, 50], [90, 30, 110, 60]], np.float32)
GRAPH = SceneGraph(VOCABULARY, BOXES, np.arange(3), np.array([[0, 1, 1], [2, 1, 2], [1, 2, 1]]), size=(120, 80))


@pytest.fixture
def example():
    return Example.of(paint(GRAPH), GRAPH)


def assert_boxes_follow_the_pixels(example):
    for box, label in zip(example.boxes.tolist(), example.labels.tolist(), strict=True):
        channels = np.asarray(example.image).astype(int)
        own = 2 * channels[..., label] - channels.sum(2)
        assert Image.fromarray(own > own.max() / 2).getbbox() == pytest.approx(box, abs=1.5)


def test_a_lost_box_takes_its_relations_with_it(example):
    kept = example.keeping(torch.tensor([False, True, True]))
    assert (kept.labels.tolist(), kept.relations.tolist()) == ([1, 2], [[1, 0, 2], [0, 1, 1]])
    assert kept.boxes.tolist() == BOXES[1:].tolist() and example.relations.tolist() == GRAPH.relations.tolist()
    assert example.keeping(torch.tensor([True, False, True])).relations.shape == (0, 3)
    assert len(example.keeping(torch.zeros(3, dtype=torch.bool)).graph(GRAPH).boxes) == 0


@pytest.mark.parametrize(
    ("left", "labels", "relations"), [(15, [0, 1, 2], GRAPH.relations.tolist()), (25, [1, 2], [[1, 0, 2], [0, 1, 1]])]
)
def test_a_crop_clips_a_box_that_stays_mostly_visible_and_loses_any_other(example, left, labels, relations):
    cropped = apply(lambda *both: [v2.functional.crop(each, 5, left, 70, 120 - left) for each in both], example)
    assert (cropped.labels.tolist(), cropped.relations.tolist()) == (labels, relations)
    assert cropped.graph(GRAPH).size == (120 - left, 70)
    assert_boxes_follow_the_pixels(cropped)


@pytest.mark.parametrize("transform", [v2.RandomHorizontalFlip(1), v2.Resize((50, 200)), v2.Pad([7, 3, 0, 0])])
def test_boxes_follow_the_pixels(example, transform):
    moved = apply(transform, example)
    assert len(moved.boxes) == 3 and not torch.equal(moved.boxes, example.boxes)
    assert_boxes_follow_the_pixels(moved)


@pytest.mark.parametrize("seed", range(5))
def test_the_default_augmentation_moves_boxes_with_the_pixels(example, seed):
    torch.manual_seed(seed)
    moved = Augment(Graphs.of(VOCABULARY, [GRAPH]), zoom=0.25, light=0.2)(example)
    assert len(moved.boxes) >= 2 and not torch.equal(moved.boxes, example.boxes)
    assert_boxes_follow_the_pixels(moved)


@pytest.mark.parametrize(("predicate", "flip", "flipped"), [(1, True, False), (2, True, True), (2, False, False)])
def test_an_image_is_flipped_only_if_asked_and_none_of_its_predicates_has_a_side(predicate, flip, flipped):
    vocabulary = Vocabulary.of(VOCABULARY.labels, ["在左边", "旁边"])
    relations = np.array([[0, 1, 1], [1, 2, 1], [0, 1, 2], [2, 1, 2]])
    graph = replace(GRAPH, vocabulary=vocabulary, relations=relations)
    transform = Augment(Graphs.of(vocabulary, [graph]), zoom=0, light=0, flip=flip)
    example = Example.of(paint(GRAPH), replace(graph, relations=relations[relations[:, 2] == predicate]))
    torch.manual_seed(0)
    assert any(transform(example).boxes[0, 0] > 60 for _ in range(8)) == flipped
    assert ("在左边" in str(transform)) == flip and "旁边" not in str(transform)


def test_boxes_follow_an_image_that_was_reduced_as_it_was_decoded():
    assert_boxes_follow_the_pixels(Example.of(paint(GRAPH).reduce(2), GRAPH))
