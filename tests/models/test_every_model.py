"""What every file in configs/model must satisfy."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sgp.batch import pair_position, to_device
from sgp.runs.run import Run, RunRecord
from tests.models import made

pytestmark = pytest.mark.parametrize("name", made.MODELS)


@cache
def net_of(name, pixels=True):
    return made.disturbed(name, made.TINY if pixels else None)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999), order=st.integers(2, 7).flatmap(lambda n: st.permutations(range(n))), known=st.booleans()
)
def test_renumbering_the_boxes_only_renumbers_the_output(name, seed, order, known):
    if not net_of(name).last_model.permutation_invariant:
        pytest.skip("it does not claim to be")
    random, order = np.random.default_rng(seed), torch.tensor(order)
    scene, image = made.graph(len(order), random), made.pixels(1, random)
    scene.boxes[1] = scene.boxes[0]  # a tie in everything, confidence too
    scene = scene if known else made.unlabelled(scene)
    moved = replace(scene, boxes=scene.boxes[order.numpy()], labels=scene.labels[order.numpy()])
    before, after = (made.scores(net_of(name), [each], image) for each in (scene, moved))

    packing = made.batch_of([moved], image).packing
    rows = pair_position(order[packing.subject], order[packing.object], torch.tensor(len(order)))
    assert_close(after.entities, before.entities[order])
    assert_close(after.predicates, before.predicates[rows])


@pytest.mark.quick
def test_an_image_does_not_depend_on_its_batch(name):
    random = np.random.default_rng(1)
    scenes = [made.graph(count, random) for count in (4, 0, 6, 1, 2)]
    scenes = [scene if index == 2 else made.unlabelled(scene) for index, scene in enumerate(scenes)]
    images = made.pixels(len(scenes), random)
    together = made.scores(net_of(name), scenes, images)
    alone = [made.scores(net_of(name), [scene], image[None]) for scene, image in zip(scenes, images, strict=True)]
    assert_close(together.entities, torch.cat([each.entities for each in alone]))
    assert_close(together.predicates, torch.cat([each.predicates for each in alone]))


@pytest.mark.parametrize("counts", [(0,), (1,), (0, 0), (1, 0, 3)])
@pytest.mark.parametrize("pixels", [True, False], ids=["pixels", "none"])
def test_graphs_without_boxes_or_pairs_are_ordinary(name, counts, pixels):
    random = np.random.default_rng(2)
    scenes = [made.graph(count, random) for count in counts]
    scenes = [made.unlabelled(scene) for scene in scenes] if pixels else scenes
    output = made.scores(net_of(name, pixels), scenes, made.pixels(len(counts), random))
    assert output.entities.shape == (sum(counts), 5)
    assert output.predicates.shape == (sum(n * (n - 1) for n in counts), 4)
    for table in (output.entities, output.predicates):
        assert_close(table.exp().sum(1), table.new_ones(len(table)), atol=1e-2, rtol=0)


@pytest.mark.quick
def test_given_labels_are_kept(name):
    random = np.random.default_rng(3)
    scene = made.graph(6, random)
    scene.labels[4:] = -1
    confidence, labels = made.scores(net_of(name), [scene], made.pixels(1, random)).entities.exp().max(1)
    assert labels[:4].tolist() == scene.labels[:4].tolist()
    assert confidence[:4].tolist() == [1] * 4 and confidence[4:].max() < 1


def test_a_reloaded_model_gives_the_same_output(name, tmp_path):
    net, random = made.disturbed(name).float(), np.random.default_rng(4)
    run = Run(tmp_path, RunRecord(net.spec, made.VOCABULARY, "store.h5", "")).write()
    run.save("best", {"model": net.state_dict()})
    scenes, images = [made.unlabelled(made.graph(5, random))], made.pixels(1, random)
    before, after = (made.scores(m, scenes, images) for m in (net, Run.open(tmp_path).load_network()))
    assert torch.equal(before.entities, after.entities) and torch.equal(before.predicates, after.predicates)


@pytest.mark.quick
def test_an_untrained_context_model_is_its_baseline(name):
    if made.builds_on(name) != "baseline":
        pytest.skip("it refines nothing")
    net, random = made.untrained(name), np.random.default_rng(5)
    scenes, images = [made.unlabelled(made.graph(5, random))], made.pixels(1, random)
    ours, theirs = (made.scores(each, scenes, images) for each in (net, net.up_to("relation_model")))
    assert_close(ours.entities.exp(), theirs.entities.exp(), atol=2e-3, rtol=0)  # the cache's half precision
    assert_close(ours.predicates.exp(), theirs.predicates.exp(), atol=2e-3, rtol=0)


def without_dropout(net):
    for module in net.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        elif isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 0
    return net.train()


@pytest.mark.parametrize("counts", [(5, 3, 1, 0, 7), (9,), (1, 1)])
def test_fixed_shapes_change_neither_loss_nor_gradients(name, counts):
    net = without_dropout(made.disturbed(name))
    if not net.trained:
        pytest.skip("it is counted, not trained")
    exact, padded = (made.example(counts, padded) for padded in (False, True))
    assert len(padded[0].boxes) > len(exact[0].boxes)
    losses = [net.loss(batch, targets) for batch, targets in (exact, padded)]
    assert_close(*losses)
    assert_close(*(made.gradients(net, sum(loss.values())) for loss in losses))


def test_a_training_step_reads_no_value_from_the_device(name):
    """Tensors on the meta device have shapes and no values, so reading one raises an error."""
    net = made.disturbed(name).train().to("meta")
    if not net.trained:
        pytest.skip("it is counted, not trained")
    net.last_model.criterion = made.CrossEntropy(to_device(made.LOSS.counts, torch.device("meta")), **made.WEIGHTS)
    terms = net.loss(*to_device(made.example((3, 0, 2)), torch.device("meta")))
    assert all(term.is_meta and term.ndim == 0 for term in terms.values())


def test_it_trains_in_bf16(name):
    net = made.untrained(name).train()
    if not net.trained:
        pytest.skip("it is counted, not trained")
    example = made.in_precision(made.example((4, 3)), torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(net.loss(*example).values())
    assert all(gradient.isfinite().all() for gradient in made.gradients(net, loss))


@pytest.mark.quick
def test_tde_changes_only_how_the_real_predicates_share_their_probability(name):
    net, random = net_of(name), np.random.default_rng(6)
    scenes, images = [made.unlabelled(made.graph(5, random))], made.pixels(1, random)
    plain, effect = (made.scores(net, scenes, images, tde=tde) for tde in (False, True))
    assert torch.equal(effect.entities, plain.entities) and torch.equal(effect.predicates[:, 0], plain.predicates[:, 0])
    assert_close(effect.predicates.logsumexp(1), plain.predicates.logsumexp(1))
    assert not torch.allclose(effect.predicates, plain.predicates)
