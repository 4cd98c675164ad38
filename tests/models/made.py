"""Small networks with random weights, and random images for them."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from sgp.api.config import CONFIGS, compose
from sgp.api.sizing import sized
from sgp.batch import Images, map_tensors
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader, Tables
from sgp.data.packer import pack
from sgp.data.sampling import BatchIndices
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import UNKNOWN, Graphs, SceneGraph, Vocabulary
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.models.base import Model
from sgp.models.losses import ClassCounts, CrossEntropy
from sgp.models.network import build
from sgp.models.spec import NetworkSpec, StageSpec
from sgp.settings import find_class

MODELS = sorted(file.stem for file in (CONFIGS / "model").glob("*.yaml") if not file.stem.endswith("detector"))
MODELS.remove("pixel2graph")  # it reads maps, not features, and has tests of its own
GPI_VARIANTS = ["gpi_no_attention", "gpi_neighbor_attention", "gpi_linguistic"]
VOCABULARY = Vocabulary.of(["cat", "dog", "mat", "hat", "tree"], ["on", "near", "wears"])
SIZE, WORD_WIDTH = 32, 6
TINY = BackboneSettings("tiny", "tiny", SIZE, 16)
MEAN = StageSpec("mean", "sgp.models.poolers.MeanPooler", {})
WEIGHTS = {"entity_weight": 4, "no_relation_weight": 0.1}
LOSS = CrossEntropy(ClassCounts(torch.ones(5).double(), torch.ones(4).double()), **WEIGHTS)


@cache
def config_of(name, *keys):
    return sized(compose("train", [f"model={name}", *keys]), 500)


def stage_of(name, **changes):
    config = config_of(name)
    settings = {key: 12 if key.endswith("width") else value for key, value in config["model"].items()} | changes
    return StageSpec(settings.pop("name"), settings.pop("_target_"), settings, WORD_WIDTH * config["words"]["use"])


def builds_on(name):
    return find_class(stage_of(name).target, Model, "model").builds_on


def spec_of(name, backbone=TINY, **changes):
    if builds_on(name) == "backbone":
        return NetworkSpec(backbone, pooler=backbone and MEAN, relation_model=stage_of(name, **changes))
    return replace(spec_of("baseline", backbone), refiner=stage_of(name, **changes))


def untrained(name, backbone=TINY, **changes):
    """A network that ends in this model, which alone is open to training."""
    torch.manual_seed(0)
    random, net = np.random.default_rng(0), build(spec_of(name, backbone, **changes), VOCABULARY)
    train = Graphs.of(VOCABULARY, [graph(count, random) for count in random.integers(2, 7, 40)])
    rows = (random.normal(size=(len(names), WORD_WIDTH)) for names in (VOCABULARY.labels, VOCABULARY.predicates))
    net.count_predicates(train)
    net.last_model.prepare(train, WordVectors(*rows, "random") if net.spec.last.word_width else None)
    if net.refiner:
        net.relation_model.prepare(train, None)
    net.last_model.criterion = LOSS
    return net.train_only(["refiner" if net.refiner else "relation_model"])


def disturbed(name, backbone=TINY, **changes):
    """In double precision, with no weight at zero and its context at full strength, as after training."""
    net = untrained(name, backbone, **changes).double()
    with torch.no_grad():
        for weight in net.parameters():
            weight += 0.1 * torch.randn_like(weight)
    net.last_model.strength.fill_(0.7)
    return net


def model(name, backbone=TINY):
    """The last stage of a disturbed network."""
    return disturbed(name, backbone).last_model


def graph(count, random, vocabulary=VOCABULARY):
    """Its boxes lie on a coarse grid, so that many tie in size and place."""
    corners = 8 * random.integers(3, size=(count, 2))
    boxes = np.hstack([corners, corners + 8 * random.integers(1, 3, size=(count, 2))]).astype(np.float32)
    rows = [[i, j, random.integers(1, len(vocabulary.predicates))] for i in range(count) for j in range(count)]
    relations = np.array([row for row in rows if row[0] != row[1] and random.random() < 0.3], int).reshape(-1, 3)
    labels = random.integers(len(vocabulary.labels), size=count)
    return SceneGraph(vocabulary, boxes, labels, relations, size=(SIZE, SIZE))


def unlabelled(scene):
    return replace(scene, labels=np.full_like(scene.labels, UNKNOWN))


def pixels(count, random):
    return torch.from_numpy(random.integers(256, size=(count, 3, SIZE, SIZE), dtype=np.uint8))


def in_precision(value, dtype):
    return map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, value)


def batch_of(graphs, pixels, dtype=torch.float64):
    """Each image fills its canvas."""
    sizes = torch.tensor([each.size for each in graphs]).float()
    images = None if pixels is None else Images(sizes, torch.ones_like(sizes), pixels)
    return in_precision(pack(Boxes(Graphs.of(graphs[0].vocabulary, graphs)), images), dtype)


@torch.no_grad()
def scores(net, graphs, pixels, **options):
    """From raw boxes and pixels."""
    return net(batch_of(graphs, pixels, net.detector_share.dtype), **options)[1]


def example(counts, padded=False):
    """A batch in double precision, with random features and baseline output; every other image has its labels."""
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    graphs = Graphs.of(VOCABULARY, [graph(count, random) for count in counts])
    nodes, pairs = sum(counts), sum(n * (n - 1) for n in counts)
    features = torch.randn(nodes, TINY.width), torch.randn(pairs // 2, TINY.width)
    baseline = torch.randn(nodes, 5).log_softmax(-1), torch.randn(pairs, 2, 4).log_softmax(-1)
    draw = BatchIndices(np.arange(len(counts)), np.arange(len(counts)) % 2 == 1, padded)
    loader = Loader(Boxes(graphs), tables=Tables(features=features, baseline=baseline))
    return in_precision(next(loader.examples([draw])), torch.float64)


def gradients(module, loss):
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    return torch.autograd.grad(loss, weights, materialize_grads=True)
