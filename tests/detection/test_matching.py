"""Matching tokens with true boxes, and detected boxes with true relations."""

from itertools import permutations

import numpy as np
import pytest
import torch
from sgp.models.detectors.matcher import with_true_relations
from torch.testing import assert_close
from torchvision.ops import generalized_box_iou, sigmoid_focal_loss

from sgp.data.boxes import Boxes
from sgp.graph import Graphs, SceneGraph
from sgp.models.detectors.overlap import generalized_iou
from sgp.models.detectors.selection import DetectorSettings, select_boxes
from sgp.models.detectors.set_loss import CLASS_WEIGHT, box_losses, focal_losses, hungarian_matching
from tests.models.made import VOCABULARY


def random_boxes(*shape):
    low = torch.rand(*shape, 2) / 2
    return torch.cat([low, low + torch.rand(*shape, 2) / 2], -1)


def test_the_losses_equal_torchvisions():
    torch.manual_seed(0)
    first, second, logits = random_boxes(6), random_boxes(5), 3 * torch.randn(9)
    assert_close(generalized_iou(first[:, None], second), generalized_box_iou(first, second))
    assert_close(focal_losses(logits), tuple(sigmoid_focal_loss(logits, torch.full((9,), t)) for t in (1.0, 0.0)))


@pytest.mark.parametrize("repeats", [1, 2])
def test_hungarian_matching_has_the_least_loss(repeats):
    torch.manual_seed(repeats)
    logits, boxes, labels, truth = torch.randn(3, 5, 4), random_boxes(3, 5), torch.tensor([1, 0, 3]), random_boxes(3)
    tokens, rows = hungarian_matching(logits, boxes, labels, truth, [1, 0, 2], repeats)

    def loss(tokens, rows):
        present, absent = focal_losses(logits.flatten(0, 1)[tokens, labels[rows]])
        return (CLASS_WEIGHT * (present - absent) + sum(box_losses(boxes.flatten(0, 1)[tokens], truth[rows]))).sum()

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
    rows, kept = select_boxes(boxes, scores, labels, size, 0.2, DetectorSettings(), per_label=per_label)
    assert rows.tolist() == expected and kept[0].tolist() == [0, 0, 20, 20]
