"""Pixel2Graph and its slots."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import sgp
from sgp.batch import Images
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices
from sgp.graph import Graphs
from sgp.models.layers.slots import Slots
from tests import commands
from tests.detection.painted import TINY, painted_store, three_boxes
from tests.models import made


@pytest.mark.quick
def test_things_that_share_a_cell_get_different_slots_at_the_least_total_loss():
    slots, of_image = Slots(8, 3, 1).double(), torch.zeros(8, 2, 2).double()
    for weight in slots.parameters():
        torch.nn.init.zeros_(weight)
    losses = torch.tensor([[1.0, 2, 9], [1, 9, 9], [4, 3, 9]]).double()  # the first two share a cell
    of_heatmap, of_slots = slots.loss(of_image, torch.tensor([3, 3, 0]), lambda _: losses)
    assert of_heatmap.item() == pytest.approx(4 * np.log(2))
    assert of_slots.item() == pytest.approx(2 * 3 * np.log(2) + (2 + 1) + 3)


@pytest.mark.quick
def test_an_image_depends_neither_on_its_batch_nor_on_the_order_of_its_boxes():
    net, random = made.disturbed("pixel2graph"), np.random.default_rng(1)
    scenes = [made.graph(count, random) for count in (4, 0, 1, 2)]
    scenes = [replace(each, boxes=each.boxes + random.random(each.boxes.shape, np.float32)) for each in scenes]
    images = made.pixels(len(scenes), random)
    together = made.scores(net, scenes, images)
    alone = [made.scores(net, [scene], image[None]) for scene, image in zip(scenes, images, strict=True)]
    assert_close(together.predicates, torch.cat([each.predicates for each in alone]))
    assert together.predicates[:, 1:].exp().max() > 1e-4

    backwards = replace(scenes[0], boxes=scenes[0].boxes[::-1], labels=scenes[0].labels[::-1])
    assert_close(made.scores(net, [backwards], images[:1]).predicates.flip(0), alone[0].predicates)


@pytest.mark.quick
def test_a_process_that_gets_no_image_has_the_same_terms_at_zero():
    net, random = made.untrained("pixel2graph"), np.random.default_rng(0)
    boxes, terms = Boxes(Graphs.of(made.VOCABULARY, [made.graph(3, random)])), []
    for count in 1, 0:
        batch, targets = next(Loader(boxes).examples([BatchIndices(np.arange(count), np.zeros(count, bool))]))
        images = Images(torch.full((count, 2), 32.0), torch.ones(count, 2), made.pixels(count, random))
        terms.append(net.loss(replace(batch, images=images), targets))
    assert terms[1] == dict.fromkeys(terms[0], 0) and sum(terms[1].values()).requires_grad


def test_it_learns_from_pixels_as_a_row_of_a_table(tmp_path):
    store = painted_store(tmp_path, three_boxes, train=24, val=3, test=3)
    keys = [
        *TINY,
        f"data.store={store}",
        "backbone.size=48",
        "trainer.workers=0",
        "report=false",
        f"run_dir={tmp_path}/t",
    ]
    row = "pixel2graph trainer.epochs=12 pyramid.width=16 pyramid.layers=0 model.width=16 model.depth=1"
    commands.sgp("reproduce", *keys, "trainer.epochs=1", f"rows=['Pixel2Graph: {row}']")
    (run,) = (tmp_path / "t").glob("pixel2graph*/seed-0")
    metrics = sgp.evaluate(checkpoint=run, report=False, logger="none")
    assert metrics["predcls"]["AP"] > 90 and metrics["sgdet"]["R@20"] > 60
    assert "Pixel2Graph" in (tmp_path / "t/table.md").read_text()
