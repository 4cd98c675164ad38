from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sgp.api.config import compose
from sgp.api.sizing import sized
from sgp.data.sampling import epoch_order, repeat_factors
from sgp.graph import Graphs
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.layers.geometry import pair_geometry
from sgp.models.losses import ClassCounts, Loss
from sgp.settings import call, find_class
from tests.models import made

pytestmark = pytest.mark.quick
COUNTS = ClassCounts(torch.ones(5), torch.tensor([1000.0, 90, 9, 1]))
PROBABILITIES = torch.tensor([[0.4, 0.3, 0.2, 0.1]])


@cache
def config_of(name):
    return sized(compose("train", [f"loss={name}"]), 57_723)["loss"]


def loss_named(name, **changes):
    settings = config_of(name) | changes
    return call(find_class(settings.pop("_target_"), Loss, "loss"), COUNTS, settings=settings, key="loss")


@pytest.mark.parametrize(("name", "key"), [("reweighted", "power"), ("focal", "gamma"), ("logit_adjusted", "tau")])
def test_each_loss_is_cross_entropy_at_strength_zero_only(name, key):
    plain, zero, usual = (
        loss.predicate_loss(PROBABILITIES.log(), torch.tensor([[0.0, 0, 0.5, 0.5]]))
        for loss in (loss_named("cross_entropy"), loss_named(name, **{key: 0}), loss_named(name))
    )
    assert_close(zero, plain)
    assert abs(usual - plain) > 0.1


def test_full_reweighting_gives_every_predicate_the_same_total_weight():
    weights = loss_named("reweighted", power=1).predicate_weights
    assert_close(weights * COUNTS.predicates, torch.tensor([100, 100 / 3, 100 / 3, 100 / 3]))


def test_the_focal_loss_by_hand_and_at_certainty():
    assert loss_named("focal").predicate_losses(PROBABILITIES.log())[0, 2] == pytest.approx(-(0.8**2) * np.log(0.2))
    certain = torch.tensor([[0.0, -23, -23, -23]], requires_grad=True)
    loss_named("focal", gamma=0.5).predicate_loss(certain, torch.eye(4)[:1]).backward()
    assert certain.grad.isfinite().all()


def test_under_the_logit_adjusted_loss_a_model_without_evidence_has_no_favourite():
    logits, shares = torch.zeros(1, 4, requires_grad=True), (COUNTS.predicates / 1100)[None]
    loss = loss_named("logit_adjusted", tau=1)
    loss.predicate_loss(logits.log_softmax(1), shares).backward()
    assert_close(logits.grad[0, 1:], logits.grad[0, 1].expand(3))


def long_tailed():
    """96 images with the first predicate, 3 with the second too, and one without a relation."""
    scene = made.graph(3, np.random.default_rng(0))
    rows = [[[0, 1, 1]]] * 96 + [[[0, 1, 1], [1, 2, 2]]] * 3 + [[]]
    return Graphs.of(made.VOCABULARY, [replace(scene, relations=np.array(r, int).reshape(-1, 3)) for r in rows])


def test_an_image_is_drawn_as_often_as_its_rarest_predicate_asks():
    graphs, random = long_tailed(), np.random.default_rng(0)
    factors = repeat_factors(graphs, 0.5)
    assert factors == pytest.approx([1] * 96 + [(0.5 * 102 / 3) ** 0.5] * 3 + [1])
    counts = np.array([np.bincount(epoch_order(graphs, 0.5, random), minlength=100) for _ in range(200)])
    expected = 100 * factors / factors.sum()
    assert (counts.sum(1) == 100).all() and np.abs(counts - expected).max() < 1
    assert counts.mean(0) == pytest.approx(expected, abs=0.1)


def test_without_resampling_an_epoch_has_every_image_once():
    assert sorted(epoch_order(long_tailed(), 0, np.random.default_rng(0))) == [*range(100)]


@torch.no_grad()
def test_tde_of_a_linear_model_is_its_visual_module_without_the_bias():
    net, batch = made.disturbed("lu", None), made.batch_of([made.graph(4, np.random.default_rng(0))], None)
    effect = net(batch, tde=True)[1].predicates[:, 1:]
    visual = (pair_geometry(batch) @ net.relation_model.visual.weight.T)[:, 1:]
    assert_close(effect.log_softmax(1), visual.log_softmax(1))


@pytest.mark.parametrize("name", ["baseline", "penet"])
@torch.no_grad()
def test_tde_cancels_the_frequency_bias_but_keeps_what_label_embeddings_say(name):
    net, scene = made.disturbed(name, None), made.graph(4, np.random.default_rng(0))
    model = net.relation_model
    batches = [made.batch_of([replace(scene, labels=np.full(4, label))], None) for label in (0, 1)]
    plain = [model(batch) for batch in batches]
    effects = [net.total_direct_effect(*each).predicates[:, 1:] for each in zip(batches, plain, strict=True)]
    assert not torch.allclose(*(effect.log_softmax(1) for effect in effects))

    bias = next(layer for layer in model.modules() if isinstance(layer, FrequencyBias))
    bias.by_subject *= torch.rand_like(bias.by_subject)
    rebiased = model(batches[0])
    assert not torch.allclose(rebiased.predicates, plain[0].predicates)
    again = net.total_direct_effect(batches[0], rebiased).predicates[:, 1:]
    assert_close(again.log_softmax(1), effects[0].log_softmax(1))
