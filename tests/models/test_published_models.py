"""What makes each model of the literature that model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import nn
from torch.testing import assert_close

from benchmarks.renumbering import changes
from sgp.batch import LOG_ZERO, Packing
from sgp.errors import SgpError
from sgp.graph import UNKNOWN
from sgp.models.layers.recurrent import BiLSTM, BiTreeLSTM
from sgp.models.relations.graph_rcnn import top_pairs
from sgp.models.relations.penet import prototype_losses
from sgp.models.relations.vctree import spanning_trees
from tests.models import made

pytestmark = pytest.mark.quick
WITH_LABEL_CONTEXT = ["imp", "graph_rcnn", "motifs", "transformer", "vctree"]


def with_other_features(batch, boxes=slice(0), unions=slice(0)):
    features = replace(batch.features, boxes=batch.features.boxes.clone(), unions=batch.features.unions.clone())
    features.boxes[boxes], features.unions[unions] = features.boxes[boxes].flip(-1), features.unions[unions].flip(-1)
    return replace(batch, features=features)


@pytest.mark.parametrize("name", [*WITH_LABEL_CONTEXT, "lu", "penet"])
def test_a_third_box_matters_only_to_a_model_with_context(name):
    model, (batch, _) = made.model(name), made.example((4,))
    before, after = model(batch), model(with_other_features(batch, boxes=3))
    for ours, theirs in (before.entities, after.entities), (before.predicates, after.predicates):
        assert torch.allclose(ours[0], theirs[0], rtol=0, atol=1e-12) == (name not in WITH_LABEL_CONTEXT)


@pytest.mark.parametrize("name", [*WITH_LABEL_CONTEXT, "lu", "penet"])
def test_a_detectors_evidence_counts_outside_training_only(name):
    model, (batch, targets) = made.model(name), made.example((4,))
    informed = replace(batch, label_logits=100 * torch.eye(5).double()[[3, 1, 4, 0]], detector_share=0.85)
    assert model(informed).entities.argmax(1).tolist() == [3, 1, 4, 0]
    losses = []
    for each in (batch, informed):
        torch.manual_seed(0)
        losses.append(model.train().loss(each, targets))
    assert_close(*losses)


def test_the_baseline_scores_both_tasks_at_once_as_in_a_pass_for_each():
    model, (batch, _) = made.model("baseline"), made.example((4, 5, 1, 3))
    batch = replace(batch, label_logits=torch.randn(13, 5).double(), detector_share=0.5)
    given, guessed = model.with_and_without_labels(batch)
    assert_close(vars(given), vars(model(batch)))
    assert_close(vars(guessed), vars(model(replace(batch, labels=torch.full((13,), UNKNOWN)))))
    assert not torch.allclose(given.predicates, guessed.predicates)


def test_lu_multiplies_a_visual_score_by_a_language_score():
    model, (batch, _) = made.model("lu"), made.example((3,))

    def effect_of_labels(batch):
        first, second = (model(replace(batch, labels=torch.tensor(each))).predicates for each in ([0, 1, 2], [4, 4, 3]))
        return (first - second).log_softmax(1)

    assert_close(effect_of_labels(batch), effect_of_labels(with_other_features(batch, unions=slice(None))))
    assert effect_of_labels(batch).std() > 0.01
    model.language = None
    assert effect_of_labels(batch).std() < 1e-9


def test_imp_passes_messages_one_step_further_in_each_iteration():
    """Pair (2, 3) tells box 2, which tells pair (0, 2), which tells box 0; a fourth message reaches pair (0, 1)."""
    model, (batch, _) = made.model("imp"), made.example((4,))
    changed = with_other_features(batch, unions=8)  # the pair (2, 3)
    reached = []
    for model.iterations in range(5):
        before, after = model(batch), model(changed)
        differs = (before.entities != after.entities).any(1), (before.predicates != after.predicates).any(1)
        reached.append([bool(differs[0][2]), bool(differs[0][0]), bool(differs[1][0])])
    assert [row.count(True) for row in reached] == [0, 1, 1, 2, 3]


def test_graph_rcnn_keeps_each_images_best_pairs_and_rules_out_the_rest():
    kept = top_pairs(torch.tensor([1.0, 5, 2, 4, 4, 0, -3, -7]), Packing.of([3, 0, 2]), 2)
    assert kept.tolist() == [False, True, False, True, True, False, True, True]

    model, (batch, targets) = made.model("graph_rcnn"), made.example((5,))
    model.proposals = 4
    proposed = model.relatedness(batch, model.first_stage(batch).probabilities).topk(4).indices
    scores = model(batch)
    assert set(torch.where(scores.predicates[:, 1:].amax(1) > LOG_ZERO / 2)[0].tolist()) == set(proposed.tolist())
    pruned = [row for row in range(20) if row not in proposed]
    assert_close(model(with_other_features(batch, unions=pruned)).entities, scores.entities)  # they send no message
    assert torch.autograd.grad(model.loss(batch, targets)["proposals"], model.phi[0].weight)[0].any()


def test_the_bidirectional_lstm_equals_torchs_on_each_image_alone():
    torch.manual_seed(0)
    layer, reference, rows = BiLSTM(3, 4), nn.LSTM(3, 4, bidirectional=True), torch.randn(7, 3)
    reverse = {f"{name}_reverse": weight for name, weight in layer.backwards.state_dict().items()}
    reference.load_state_dict(layer.forwards.state_dict() | reverse)
    expected = torch.cat([layer.output(reference(image)[0]) for image in rows.split([2, 5])])
    assert_close(layer(rows, Packing.of([2, 0, 5])), expected)


@pytest.mark.parametrize(("order", "invariant"), [("left_to_right", True), ("confidence", True), ("given", False)])
def test_motifs_depends_on_the_numbering_only_through_its_order(order, invariant):
    net, random = made.disturbed("motifs", order=order), np.random.default_rng(0)
    scene, image = made.unlabelled(made.graph(5, random)), made.pixels(1, random)
    scene = replace(scene, boxes=scene.boxes + random.random((5, 4), np.float32))  # no ties
    before, after = (made.scores(net, [replace(scene, boxes=b)], image) for b in (scene.boxes, scene.boxes[::-1]))
    assert torch.allclose(before.entities, after.entities.flip(0)) == invariant


def test_motifs_decoder_is_taught_the_true_label_of_the_box_before():
    model, (batch, targets) = made.model("motifs"), made.example((4,))
    model.order, inputs = "given", model.first_stage(batch)
    first, second = (
        model.second_stage(batch, inputs, replace(targets, labels=torch.tensor([0, label, 2, 3]))).entities
        for label in (1, 4)
    )
    assert (first != second).any(1).tolist() == [False, False, True, True]


def test_the_transformer_refuses_heads_that_do_not_divide_its_width():
    with pytest.raises(SgpError, match="heads=5"):
        made.untrained("transformer", heads=5)


def test_the_transformers_attention_passes_over_the_boxes_of_one_image():
    model, (batch, _) = made.model("transformer"), made.example((3, 0, 2))
    before, after = model(batch).entities, model(with_other_features(batch, boxes=0)).entities
    assert (before != after).any(1).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("seed", range(5))
def test_vctree_builds_the_maximum_spanning_tree_as_a_binary_tree(seed):
    counts, length = torch.tensor([7, 0, 1, 4]), 7
    real = torch.arange(length) < counts[:, None]
    scores = torch.rand(4, length, length, generator=torch.Generator().manual_seed(seed)).triu(1)
    scores = (scores + scores.mT) * real[:, None] * real[..., None]
    trees = spanning_trees(scores, counts)
    for image in (0, 3):
        count, edges = int(counts[image]), set()
        box = trees.number[image, :count].argsort().tolist()
        for node, (child, _) in enumerate(trees.children[image, :count].tolist()):
            assert child == length or trees.parent[image, child] == node
            while child < length:  # the first child, and then its siblings
                edges.add(frozenset({box[node], box[child]}))
                child = int(trees.children[image, child, 1])
        expected = minimum_spanning_tree(-scores[image, :count, :count].numpy()).nonzero()
        assert edges == {frozenset(edge) for edge in zip(*expected, strict=True)}
        assert box[0] == scores[image].sum(1).argmax()
    assert (trees.parent[~real] == length).all() and (trees.children[2, 0] == length).all()


def test_a_tree_lstm_passes_messages_up_and_down_but_not_across():
    torch.manual_seed(0)
    layer, x = BiTreeLSTM(3, 4), torch.randn(1, 4, 3, requires_grad=True)
    parent, children = torch.tensor([[4, 0, 0, 1]]), torch.tensor([[[1, 2], [3, 4], [4, 4], [4, 4]]])
    (gradient,) = torch.autograd.grad(layer(x, parent, children)[0, 1].sum(), x)
    assert gradient[0].any(1).tolist() == [True, True, False, True]


def test_penet_scores_a_predicate_by_the_cosine_to_its_prototype():
    model, (batch, _) = made.model("penet"), made.example((4,))
    inputs, prototypes = model.first_stage(batch), model.prototypes()
    logits = model.second_stage(batch, inputs, None).predicate_logits
    model.prototypes = lambda: 3 * prototypes[[0, 2, 1, 3]]
    assert_close(model.second_stage(batch, inputs, None).predicate_logits, logits[:, [0, 2, 1, 3]])
    assert logits.abs().max() <= model.log_scale.exp()


def test_penets_losses_by_hand():
    prototypes, relations = torch.tensor([[1.0, 0], [0, 1], [-3, 0]]), torch.tensor([[-3.0, 0], [1, 0], [9, 9]])
    terms = prototype_losses(relations, prototypes, torch.tensor([[1.0, 0, 0], [1, 0, 0], [0, 0, 0]]))
    assert terms["prototype_margin"] == pytest.approx(16 - (10 + 0) / 2 + 1)  # the second pair is at its prototype
    assert terms["prototype_distance"] == pytest.approx(2 * (5 + 5 + 0) / 3)
    assert terms["prototype_similarity"] == pytest.approx(2 * (2 * 2**0.5 + 1) / 9)


@pytest.mark.parametrize(("name", "moves"), [("gpi_plus", False), ("transformer", False), ("motifs", True)])
def test_the_renumbering_benchmark_sees_a_change_only_where_the_order_matters(name, moves):
    net, (batch, _) = made.disturbed(name), made.example((5, 0, 4))
    net.last_model.order = "given"
    assert (changes(net, batch, torch.Generator().manual_seed(0))["probability"].max() > 1e-9) == moves
