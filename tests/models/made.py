"""Small models with random weights, and random images for them."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from sgp.models.inputs import predict

from sgp.api.config import CONFIGS, compose
from sgp.batch import Batch, map_tensors
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader, SplitTensors
from sgp.data.sampling import BatchIndices
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import UNKNOWN, Graphs, SceneGraph, Vocabulary
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.models.losses import ClassCounts, CrossEntropy
from sgp.models.spec import ModelSpec

MODELS = sorted(file.stem for file in (CONFIGS / "model").glob("*.yaml") if file.stem != "detector")
GPI_VARIANTS = ["gpi_no_attention", "gpi_neighbor_attention", "gpi_linguistic"]
VOCABULARY = Vocabulary.of(["cat", "dog", "mat", "hat", "tree"], ["on", "near", "wears"])
SIZE, WORD_WIDTH = 32, 6
TINY = BackboneSettings("tiny", "tiny", SIZE, 16, train=True)
WEIGHTS = {"entity_weight": 4, "no_relation_weight": 0.1}
LOSS = CrossEntropy(ClassCounts(torch.ones(5).double(), torch.ones(4).double()), **WEIGHTS)


@cache
def config_of(name):
    return compose("train", [f"model={name}"])


def spec_of(name, backbone=TINY):
    config = config_of(name)
    settings = {key: 12 if key.endswith("width") else value for key, value in config["model"].items()}
    spec = ModelSpec(settings.pop("name"), settings.pop("_target_"), settings)
    spec = replace(spec, word_width=WORD_WIDTH * config["words"]["use"])
    if spec.model_class.builds_on == "backbone":
        return replace(spec, backbone=backbone)
    return replace(spec, baseline=spec_of("baseline", backbone))


def untrained(name, backbone=TINY, vocabulary=VOCABULARY):
    torch.manual_seed(0)
    random, spec = np.random.default_rng(0), spec_of(name, backbone)
    model = spec.build(vocabulary)
    train = Graphs.of(vocabulary, [graph(count, random, vocabulary) for count in random.integers(2, 7, 40)])
    rows = (random.normal(size=(len(names), WORD_WIDTH)) for names in (vocabulary.labels, vocabulary.predicates))
    model.prepare(train, WordVectors(*rows, "random") if spec.word_width else None)
    if model.baseline is not None:
        model.baseline.prepare(train, None)
    return model.eval()


def disturbed(name, backbone=TINY):
    """In double precision, with no weight at zero and its context at full strength, as after training."""
    model = untrained(name, backbone).double()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    model.strength.fill_(0.7)
    model.criterion = LOSS
    return model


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


def batch_of(graphs, images, dtype=torch.float64):
    batch = Batch.of(graphs, images)
    return replace(batch, boxes=batch.boxes.to(dtype), image_sizes=batch.image_sizes.to(dtype))


@torch.no_grad()
def scores(model, graphs, images):
    """From raw boxes and pixels."""
    return predict(model, batch_of(graphs, images, model.strength.dtype))


def example(counts, padded=False):
    """A batch in double precision, with random features and baseline output; every other image has its labels."""
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    graphs = Graphs.of(VOCABULARY, [graph(count, random) for count in counts])
    nodes, pairs = sum(counts), sum(n * (n - 1) for n in counts)
    features = torch.randn(nodes, TINY.width), torch.randn(pairs // 2, TINY.width)
    baseline = torch.randn(nodes, 5).log_softmax(-1), torch.randn(pairs, 2, 4).log_softmax(-1)
    draw = BatchIndices(np.arange(len(counts)), np.arange(len(counts)) % 2 == 1, padded)
    packed = next(Loader(Boxes(graphs), cached=SplitTensors(features=features, baseline=baseline)).examples([draw]))
    return map_tensors(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor, packed)


def gradients(model, loss):
    weights = [weight for name, weight in model.named_parameters() if weight.requires_grad and "backbone" not in name]
    return torch.autograd.grad(loss, weights, materialize_grads=True)
