"""The pooler and the detector that learn from pixels."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import avg_pool2d, conv2d
from torchvision.ops import generalized_box_iou_loss

from sgp.batch import Batch, Candidates, Images, Packing, TrueBoxes
from sgp.data.boxes import Boxes
from sgp.data.examples import Canvas
from sgp.data.loader import Loader
from sgp.data.packer import pack
from sgp.data.sampling import BatchIndices
from sgp.graph import UNKNOWN, Graphs, Task
from sgp.models.base import Parts
from sgp.models.detectors.dense_detector import DenseDetector
from sgp.models.detectors.overlap import giou_loss, iou
from sgp.models.detectors.selection import DetectorSettings, Selection
from sgp.models.layers.close_up import CloseUp
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.layers.winograd import Winograd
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


def test_a_close_up_shows_its_own_box_and_a_margin():
    close_up, pixels = CloseUp(8, 5).eval(), torch.zeros(1, 3, 64, 128, dtype=torch.uint8)
    pixels[..., 16:32, 80:96] = 255
    scene = replace(made.graph(1, np.random.default_rng(0)), boxes=np.float32([[80, 16, 96, 32]]), size=(128, 64))
    batch, seen = made.batch_of([scene], pixels, torch.float32), []
    close_up.layers.register_forward_pre_hook(lambda _, views: seen.append(views[0]))
    close_up(batch, batch.map_boxes)
    assert (seen[0][0, 0] > 0).nonzero()[[0, -1]].tolist() == [[4, 4], [27, 27]]  # 32 / 1.35 pixels, in the middle


def test_a_relabelled_box_scores_by_its_objectness_and_a_duplicate_takes_its_second_label():
    selection = Selection(DetectorSettings(relabel=True), made.VOCABULARY, made.VOCABULARY)
    boxes = torch.tensor([[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.45], [0, 0, 0.5, 0.4], [0.5, 0.5, 1, 1]]])
    found = Candidates(boxes, torch.eye(5)[None, [0, 1, 0, 0]], objectness=torch.tensor([[0.9, 0.8, 0.7, 0.6]]).logit())
    chosen = selection.boxes(Images(torch.tensor([[32.0, 32]]), torch.ones(1, 2), candidates=found))
    assert chosen.scores == pytest.approx(np.array([0.9, 0.8, 0.6]) ** 0.75) and set(chosen.graphs.labels) == {UNKNOWN}
    entities = torch.tensor([[0.7, 0.1, 0.2, 0, 0], [0.6, 0.1, 0.3, 0, 0], [0.6, 0.1, 0.3, 0, 0]]).log()
    scores, labels = selection.without_duplicates(pack(chosen), entities).exp().max(1)
    assert labels.tolist() == [0, 2, 0] and scores.tolist() == pytest.approx([0.7, 0.3, 0.6])


@pytest.mark.parametrize(
    ("size", "expected"),
    [((800, 200), (256, 64)), ((90, 160), (96, 160)), ((50, 50), (128, 128)), ((9999, 1), (512, 32))],
)
def test_a_canvas_that_follows_its_image_keeps_its_area(size, expected):
    images = Canvas(128, 128, keep_aspect=False, follows_image=True)(Image.new("RGB", size), size)
    assert images.pixels.shape[:1:-1] == expected and images.extent.tolist() == [[1, 1]]


def test_images_of_two_shapes_share_a_training_step_by_padding():
    canvas = Canvas(64, 64, keep_aspect=False, follows_image=True)
    images = Images.joined([canvas(Image.new("RGB", size), size) for size in ((400, 100), (100, 100))])
    assert images.pixels.shape == (2, 3, 64, 128) and images.extent.tolist() == [[1, 0.5], [0.5, 1]]
    assert [(each == 0).all(0).nonzero()[-1].tolist() for each in images.pixels] == [[31, 127], [63, 63]]


@pytest.mark.parametrize("shape", [(1, 1), (8, 12), (7, 10), (13, 5)])
def test_winograds_convolution_and_its_gradients_are_the_plain_ones(shape):
    torch.manual_seed(0)
    inputs = torch.randn(2, 5, *shape, requires_grad=True), torch.randn(6, 5, 3, 3, requires_grad=True)
    outputs, gradient = [Winograd.apply(*inputs), conv2d(*inputs, padding=1)], torch.randn(2, 6, *shape)
    ours, plain = ([each, *torch.autograd.grad(each, inputs, gradient)] for each in outputs)
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=0)


def test_the_giou_loss_is_torchvisions():
    torch.manual_seed(0)
    first, second = torch.rand(2, 50, 2, 2).cumsum(2).flatten(2) / 2
    torch.testing.assert_close(giou_loss(first, second), generalized_box_iou_loss(first, second), atol=1e-4, rtol=0)
