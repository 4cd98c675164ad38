"""The pooler and the detector that learn from pixels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

from sgp.batch import Batch, Packing, TrueBoxes
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices
from sgp.graph import Graphs, Task
from sgp.models.base import Parts
from sgp.models.detectors.dense_detector import DenseDetector
from sgp.models.detectors.overlap import iou
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.layout_pooler import LayoutPooler, crop
from sgp.models.losses import ClassCounts
from tests.models import made

pytestmark = pytest.mark.quick
PARTS = Parts(made.VOCABULARY, map_widths=(8,))


def pooled(pooler, graphs, maps):
    batch = made.batch_of(graphs, torch.zeros(len(graphs), 3, 1, 1), torch.float32)
    return pooler(replace(batch, images=replace(batch.images, maps=(maps,)))), batch.packing


def scattered(count, random):
    corners = random.uniform(0, 24, (count, 2))
    return replace(made.graph(count, random), boxes=np.hstack([corners, corners + 6]).astype(np.float32))


def test_a_crop_is_the_mean_over_each_part_of_its_box_and_zero_outside_the_map():
    of_image = torch.randn(3, 12, 16)
    inside, beyond = crop(of_image, torch.tensor([[4 / 16, 2 / 12, 12 / 16, 8 / 12], [0.5, 0, 1.5, 1]]), 2)
    torch.testing.assert_close(inside, avg_pool2d(of_image[:, 2:8, 4:12], (3, 4)))
    torch.testing.assert_close(beyond[:, :, :1], avg_pool2d(of_image[:, :, 8:], (6, 8)))
    assert not beyond[:, :, 1].any()


def test_only_the_likeliest_pairs_of_each_image_are_looked_at_whatever_its_batch():
    torch.manual_seed(0)
    pooler, random = LayoutPooler(PARTS, width=8, pairs_per_box=2).eval(), np.random.default_rng(0)
    graphs, maps = [scattered(count, random) for count in (7, 1, 3)], torch.randn(3, 8, 8, 8)
    features, packing = pooled(pooler, graphs, maps)
    is_seen = (features.unions != pooler.unseen).any(1)
    assert packing.pair_graph[is_seen].bincount().tolist() == [14, 0, 6]
    first = packing.pair_graph == 0
    assert features.relatedness[first & is_seen].min() > features.relatedness[first & ~is_seen].max()
    torch.testing.assert_close(pooled(pooler, graphs[:1], maps[:1])[0].unions, features.unions[first])


def test_a_padded_image_gets_the_pairs_that_it_would_without_padding():
    torch.manual_seed(0)
    pooler, maps = LayoutPooler(PARTS, width=8, pairs_per_box=2).eval(), torch.randn(1, 8, 8, 8)
    scene = scattered(5, np.random.default_rng(0))
    plain, _ = pooled(pooler, [scene], maps)
    batch = made.batch_of([scene], torch.zeros(1, 3, 1, 1), torch.float32)
    rows = torch.arange(9).clamp(max=4)
    padded = Batch(
        Packing.of([5], (9, 56)), batch.boxes[rows], batch.image_sizes[rows], rows, replace(batch.images, maps=(maps,))
    )
    torch.testing.assert_close(pooler(padded).unions[:20], plain.unions)


def test_a_dense_detector_fits_boxes_smaller_than_a_cell_and_as_large_as_the_image():
    torch.manual_seed(0)
    detector, maps = DenseDetector(PARTS, layers=0, matches=4), [torch.eye(16).view(1, 16, 4, 4)[:, 4:12] * 4]
    truth = TrueBoxes(torch.tensor([[0.1, 0.33, 0.16, 0.42], [0, 0, 1, 1]]), torch.tensor([3, 1]), (2,))
    optimizer = torch.optim.Adam(detector.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        sum(detector.loss(maps, truth).values()).backward()
        optimizer.step()
    found = detector(maps)
    best = found.logits[0][:, truth.labels].argmax(0)
    assert (iou(found.boxes[0][best], truth.boxes) > 0.7).all()


def test_an_image_without_any_relation_does_not_teach_that_its_pairs_have_none():
    random = np.random.default_rng(0)
    annotated, other = made.graph(4, random), made.graph(3, random)
    alone = Graphs.of(made.VOCABULARY, [annotated])
    both = Graphs.of(made.VOCABULARY, [annotated, replace(other, relations=other.relations[:0])])
    _, targets = next(Loader(Boxes(both)).examples([BatchIndices.of(np.arange(2), Task.SGCLS)]))
    assert targets.predicates.sum(1).tolist() == [1] * 12 + [0] * 6 and len(targets.labels) == 7

    cpu, priors = torch.device("cpu"), [FrequencyBias(made.VOCABULARY, 1) for _ in range(2)]
    assert torch.equal(ClassCounts.of(both, cpu).predicates, ClassCounts.of(alone, cpu).predicates)
    for prior, train in zip(priors, (alone, both), strict=True):
        prior.prepare(train, None)
    torch.testing.assert_close(*(prior.state_dict() for prior in priors))
