from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from benchmarks.plain_gpi import Dense, PlainGPI
from sgp.api.config import compose
from sgp.api.sizing import sized
from sgp.batch import Packing, Topology
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices
from sgp.graph import Graphs, Vocabulary
from sgp.models.base import Parts
from sgp.models.gpi_layer import GPILayer
from sgp.models.relations.gpi import SceneGraphPredictor, centred
from sgp.training.transfer import transfer
from tests.models import made
from tests.models.made import LOSS, WEIGHTS, example, gradients

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("name", made.GPI_VARIANTS)
@pytest.mark.parametrize("at_once", [1, 5], ids=["one image at a time", "padded"])
def test_the_packed_model_equals_the_plain_equations(name, at_once):
    model, (batch, targets) = made.model(name), example((5, 3, 1, 0, 7))
    packed, plain = model(batch), PlainGPI(model)
    groups = [Dense.of(batch, targets, range(start, start + at_once)) for start in range(0, 5, at_once)]
    for step, ours in enumerate([*packed.earlier, packed]):
        assert_close(ours.entities, torch.cat([plain(images)[step][0][images.real] for images in groups]))
        assert_close(ours.predicates, torch.cat([plain(images)[step][1][images.pairs] for images in groups]))

    ours, theirs = sum(LOSS(packed, targets).values()), sum(plain.loss(images, **WEIGHTS) for images in groups)
    assert_close(ours, theirs)
    assert_close(gradients(model, ours), gradients(model, theirs))


def test_the_linguistic_model_has_about_the_papers_size():
    vg150 = Vocabulary.of([f"label {i}" for i in range(150)], [f"predicate {i}" for i in range(50)])
    settings = {k: v for k, v in sized(compose("train", []), 57_723)["model"].items() if k not in ("name", "_target_")}
    with torch.device("meta"):
        model = SceneGraphPredictor(Parts(vg150, word_width=300), **settings)
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(5.19e6, rel=0.1)


@pytest.mark.parametrize("attention", ["none", "neighbor", "feature"])
def test_the_layer_sums_over_the_neighbours_of_an_incomplete_graph(attention):
    torch.manual_seed(0)
    layer, z_i, z_ij = GPILayer(3, 2, 8, attention).eval(), torch.randn(4, 3), torch.randn(3, 2)
    graph = Topology(1, torch.zeros(4, dtype=torch.int64), torch.tensor([0, 1, 0]), torch.tensor([1, 2, 2]))
    context = layer(z_i, z_ij, graph)

    def of_edges(linear):
        return linear.subject(z_i[0]) + linear.edge(z_ij[[0, 2]]) + linear.object(z_i[[1, 2]])

    weights = 1 if attention == "none" else of_edges(layer.phi_score).softmax(0)
    assert_close(context.s[0], (weights * of_edges(layer.phi).relu()).sum(0))
    assert not context.s[2:].any()  # no edge leaves these
    if attention != "none":
        assert_close(context.attention[[0, 2]], weights.mean(1))


@pytest.mark.parametrize("factored", [False, True], ids=["edges", "edges with a basis"])
def test_the_layer_with_a_users_phi_alpha_and_rho_equals_the_papers_equation(factored):
    torch.manual_seed(0)
    phi, alpha, rho = (nn.Sequential(nn.Linear(a, 7), nn.Tanh(), nn.Linear(7, b)) for a, b in [(8, 4), (7, 4), (11, 5)])
    packing, z_i, z_ij, basis = Packing.of([3, 0, 1, 2]), torch.randn(6, 3), torch.randn(8, 2), torch.randn(2, 2)
    layer = GPILayer(3, 2, 4, phi=phi, alpha=alpha, rho=rho)
    y = layer(z_i, z_ij, packing, basis if factored else None).y

    edges, expected = iter(z_ij @ basis if factored else z_ij), []
    for nodes in [0, 1, 2], [3], [4, 5]:
        s = {
            i: sum((phi(torch.cat([z_i[i], next(edges), z_i[j]])) for j in nodes if j != i), torch.zeros(4))
            for i in nodes
        }
        g = sum(alpha(torch.cat([z_i[i], s[i]])) for i in nodes)
        expected += [rho(torch.cat([z_i[k], s[k], g])) for k in nodes]
    assert_close(y, torch.stack(expected))
    assert {*layer.parameters()} == {*phi.parameters(), *alpha.parameters(), *rho.parameters()}


def test_a_pair_with_several_predicates_trains_on_all_in_proportion():
    scene = made.graph(2, np.random.default_rng(0))
    scene = type(scene)(
        made.VOCABULARY, scene.boxes, scene.labels, np.array([[0, 1, 1], [0, 1, 1], [0, 1, 3], [1, 1, 2]])
    )
    _, targets = next(
        Loader(Boxes(Graphs.of(made.VOCABULARY, [scene]))).examples([BatchIndices(np.array([0]), np.array([True]))])
    )
    assert_close(targets.predicates, torch.tensor([[0, 2 / 3, 0, 1 / 3], [1, 0, 0, 0]]))


def test_centred_word_vectors_lose_their_common_direction_and_keep_their_empty_rows():
    vectors = centred(torch.tensor([[0.0, 0], [1, 0.1], [1, -0.1]]))
    assert_close(vectors, torch.tensor([[0.0, 0], [0, 1], [0, -1]]))
    assert_close(made.untrained("gpi_linguistic").refiner.predicate_words.norm(dim=1), torch.ones(4))


def test_the_layout_head_of_gpi_plus_can_be_pretrained_without_pixels():
    nets = made.disturbed("gpi_plus", None, layout=True), made.untrained("gpi_plus", layout=True).double()
    transfer(*nets, ["refiner"])
    blind, model = (net.refiner for net in nets)
    (batch, targets), labels = example((4,)), torch.tensor([0, 1, 2, 3])
    assert_close(model.layout_head(batch, labels), blind.layout_head(replace(batch, features=None), labels))
    assert model.loss(batch, targets).keys() == {"entities", "predicates", "layout"}
