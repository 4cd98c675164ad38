"""Matching tokens with true boxes, and detected boxes with true relations."""

from itertools import permutations

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import generalized_box_iou

from sgp.batch import Candidates, TrueBoxes
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices
from sgp.graph import Graphs, SceneGraph, Task
from sgp.models.detectors.selection import DEFAULTS, select_boxes
from sgp.models.detectors.set_loss import box_losses, class_losses, hungarian_matching
from sgp.training.detected_relations import with_true_relations
from tests.models.made import VOCABULARY

pytestmark = pytest.mark.quick


def random_boxes(*shape):
    low = torch.rand(*shape, 2) / 2
    return torch.cat([low, low + torch.rand(*shape, 2) / 2], -1)


def test_the_losses_have_the_weights_of_owl_vit():
    torch.manual_seed(0)
    first, second, logits = random_boxes(6), random_boxes(5), 3 * torch.randn(9)
    l1, giou = box_losses(first[:, None], second)
    assert_close((l1, giou), (5 * torch.cdist(first, second, p=1), 2 - 2 * generalized_box_iou(first, second)))
    p = logits.sigmoid()
    assert_close(class_losses(logits, torch.ones(9)), -2 * 0.25 * (1 - p) ** 2 * p.log())
    assert_close(class_losses(logits, torch.zeros(9)), -2 * 0.75 * p**2 * (1 - p).log())


@pytest.mark.parametrize("repeats", [1, 2])
def test_hungarian_matching_has_the_least_loss(repeats):
    torch.manual_seed(repeats)
    logits, boxes, labels, truth = torch.randn(3, 5, 4), random_boxes(3, 5), torch.tensor([1, 0, 3]), random_boxes(3)
    tokens, rows = hungarian_matching(Candidates(boxes, logits), TrueBoxes(truth, labels, (1, 0, 2)), repeats)

    def loss(tokens, rows):
        own = logits.flatten(0, 1)[tokens, labels[rows]]
        present, absent = (class_losses(own, torch.full_like(own, target)) for target in (1, 0))
        return (present - absent + sum(box_losses(boxes.flatten(0, 1)[tokens], truth[rows]))).sum()

    least = sum(
        min(loss(list(choice), owned * repeats) for choice in permutations(candidates, len(owned) * repeats))
        for candidates, owned in ((range(5), [0]), (range(10, 15), [1, 2]))
    )
    assert rows.bincount().tolist() == [repeats] * 3 and len(set(tokens.tolist())) == len(tokens)
    assert_close(loss(tokens, rows), least)


def test_a_detected_box_inherits_the_relations_of_a_true_box_with_its_label():
    left, right, far = [0, 0, 20, 20], [30, 0, 50, 20], [0, 60, 20, 80]
    truth = SceneGraph(VOCABULARY, np.array([left, right]), np.array([0, 2]), np.array([[0, 1, 3]]))
    boxes = np.array([right, [1, 1, 21, 21], left, far, left])
    found = SceneGraph(VOCABULARY, boxes, np.array([2, 0, 1, 0, 0]), np.empty((0, 3), int))
    matched = with_true_relations(Boxes.of(VOCABULARY, [found]), Graphs.of(VOCABULARY, [truth]))
    assert matched.graphs[0].relations.tolist() == [[1, 0, 3], [4, 0, 3]]


def test_boxes_without_labels_learn_the_true_ones_and_only_the_first_copy_has_the_relations():
    left, right, far = [0, 0, 20, 20], [30, 0, 50, 20], [0, 60, 20, 80]
    truth = SceneGraph(VOCABULARY, np.array([left, right]), np.array([0, 2]), np.array([[0, 1, 3]]))
    found = SceneGraph(VOCABULARY, np.array([right, [1, 1, 21, 21], far, left]), np.full(4, -1), np.empty((0, 3), int))
    matched = with_true_relations(Boxes.of(VOCABULARY, [found]), Graphs.of(VOCABULARY, [truth]))
    assert matched.graphs[0].relations.tolist() == [[1, 0, 3]]
    batch, targets = next(Loader(matched).examples([BatchIndices.of(np.array([0]), Task.SGDET)]))
    assert batch.labels.tolist() == [-1] * 4 and targets.labels.tolist() == [2, 0, -1, 0]


@pytest.mark.parametrize(("per_label", "expected"), [(True, [0, 2, 5]), (False, [0])])
def test_duplicates_parts_and_weak_boxes_are_dropped(per_label, expected):
    candidates = {
        "a person": ([-5.0, 0, 20, 20], 0.9, 0),
        "the same again": ([0, 0, 20, 21], 0.8, 0),
        "their shirt": ([0, 6, 20, 20], 0.7, 1),
        "outside the image": ([40, 0, 50, 9], 0.6, 0),
        "their arm, as a person": ([1, 1, 6, 9], 0.5, 0),
        "the person, as a statue": ([0, 0, 21, 20], 0.4, 2),
        "too weak": ([25, 25, 29, 29], 0.1, 2),
    }
    boxes, scores, labels = map(torch.tensor, zip(*candidates.values(), strict=True))
    size = torch.tensor([30.0, 30.0])
    rows, kept = select_boxes(boxes, scores, labels, size, 0.2, DEFAULTS, per_label=per_label)
    assert rows.tolist() == expected and kept[0].tolist() == [0, 0, 20, 20]
