"""Stores made from others, and the quickest commands on them."""

import torch

from sgp.data.store import Store, write_store
from sgp.graph import Graphs
from tests.commands import SMALL, sgp

FROZEN = ["model=baseline", "backbone=tiny", "backbone.train=false", "backbone.size=32", *SMALL]
FROZEN += ["trainer.epochs=1", "trainer.batch_size=16"]


def changed_store(source, path, change, vocabulary=None, images=None):
    """A copy of the store in which `change(index, graph)` stands for each graph."""
    store = Store.open(source)
    vocabulary = vocabulary or store.vocabulary
    splits = {
        name: Graphs.of(vocabulary, [change(index, graphs[index]) for index in range(len(graphs))])
        for name, graphs in store.splits.items()
    }
    write_store(path, vocabulary, splits, store.origin, images or store.images, store.captions())
    return path


def write_vit(folder):
    """A pretrained backbone in a local folder. Returns the keys that choose it."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(folder)
    return ["backbone=dinov2_small", f"backbone.source={folder}", "backbone.size=56"]


def train(*keys, check=True):
    """In the folder of the fixture `few`, as is `evaluate`."""
    return sgp("train", "data.store=few.h5", *FROZEN, *keys, check=check)


def evaluate(*keys, check=True):
    return sgp("eval", "checkpoint=run", "data.store=few.h5", "report=false", "logger=none", *keys, check=check)
