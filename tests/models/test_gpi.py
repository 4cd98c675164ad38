import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.plain_gpi import Dense, PlainGPI
from sgp.api.config import compose
from sgp.batch import Topology, map_tensors
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader, SplitTensors
from sgp.data.sampling import BatchIndices
from sgp.graph import Graphs, Vocabulary
from sgp.models.base import Parts
from sgp.models.gpi import SceneGraphPredictor
from sgp.models.gpi_layer import GPILayer
from sgp.models.losses import ClassCounts, CrossEntropy
from tests.models import made

WEIGHTS = {"entity_weight": 4, "no_relation_weight": 0.1}
LOSS = CrossEntropy(ClassCounts(torch.ones(5).double(), torch.ones(4).double()), **WEIGHTS)


def example(counts, padded=False):
    """A batch in double precision, with random features and baseline output; every other image has its labels."""
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    graphs = Graphs.of(made.VOCABULARY, [made.graph(count, random) for count in counts])
    nodes, pairs = sum(counts), sum(n * (n - 1) for n in counts)
    features = torch.randn(nodes, made.TINY.width), torch.randn(pairs // 2, made.TINY.width)
    baseline = torch.randn(nodes, 5).log_softmax(-1), torch.randn(pairs, 2, 4).log_softmax(-1)
    draw = BatchIndices(np.arange(len(counts)), np.arange(len(counts)) % 2 == 1, padded)
    packed = next(Loader(Boxes(graphs), cached=SplitTensors(features=features, baseline=baseline)).examples([draw]))
    return map_tensors(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, packed)


def gradients(model, loss):
    weights = [weight for name, weight in model.named_parameters() if weight.requires_grad and "backbone" not in name]
    return torch.autograd.grad(loss, weights)


@pytest.mark.parametrize("name", made.GPI_VARIANTS)
@pytest.mark.parametrize("at_once", [1, 5], ids=["one image at a time", "padded"])
def test_the_packed_model_equals_the_plain_equations(name, at_once):
    model, (batch, targets) = made.disturbed(name), example((5, 3, 1, 0, 7))
    packed, plain = model(batch), PlainGPI(model)
    groups = [Dense.of(batch, targets, range(start, start + at_once)) for start in range(0, 5, at_once)]
    for step, ours in enumerate([*packed.earlier, packed]):
        assert_close(ours.entities, torch.cat([plain(images)[step][0][images.real] for images in groups]))
        assert_close(ours.predicates, torch.cat([plain(images)[step][1][images.pairs] for images in groups]))

    ours, theirs = sum(LOSS(packed, targets).values()), sum(plain.loss(images, **WEIGHTS) for images in groups)
    assert_close(ours, theirs)
    assert_close(gradients(model, ours), gradients(model, theirs))


@pytest.mark.parametrize("name", ["baseline", "gpi_plus", *made.GPI_VARIANTS])
@pytest.mark.parametrize("counts", [(5, 3, 1, 0, 7), (9,), (1, 1)])
def test_fixed_shapes_change_neither_loss_nor_gradients(name, counts):
    model = made.disturbed(name).train()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    exact, padded = (example(counts, padded) for padded in (False, True))
    assert len(padded[0].boxes) > len(exact[0].boxes)
    losses = [LOSS(model(batch), targets) for batch, targets in (exact, padded)]
    assert_close(*losses)
    assert_close(*(gradients(model, sum(loss.values())) for loss in losses))


def test_the_linguistic_model_has_about_the_papers_size():
    vg150 = Vocabulary.of([f"label {i}" for i in range(150)], [f"predicate {i}" for i in range(50)])
    settings = {k: v for k, v in compose("train", [])["model"].items() if k not in ("name", "_target_")}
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


def test_a_pair_with_several_predicates_trains_on_all_in_proportion():
    scene = made.graph(2, np.random.default_rng(0))
    scene = type(scene)(
        made.VOCABULARY, scene.boxes, scene.labels, np.array([[0, 1, 1], [0, 1, 1], [0, 1, 3], [1, 1, 2]])
    )
    _, targets = next(
        Loader(Boxes(Graphs.of(made.VOCABULARY, [scene]))).examples([BatchIndices(np.array([0]), np.array([True]))])
    )
    assert_close(targets.predicates, torch.tensor([[0, 2 / 3, 0, 1 / 3], [1, 0, 0, 0]]))
