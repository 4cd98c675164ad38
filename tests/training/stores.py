"""Stores made from others, and the quickest commands on them."""

from sgp.data.store import Store, write_store
from sgp.graph import Graphs
from tests.commands import SMALL, sgp

FROZEN = ["model=baseline", "backbone=tiny", "backbone.train=false", "backbone.size=32", "trainer.epochs=1", *SMALL]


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


def train(*keys, check=True):
    """In the folder of the fixture `few`, as is `evaluate`."""
    return sgp("train", "data.store=few.h5", *FROZEN, *keys, check=check)


def evaluate(*keys, check=True):
    return sgp("eval", "checkpoint=run", "data.store=few.h5", "report=false", "logger=none", *keys, check=check)
