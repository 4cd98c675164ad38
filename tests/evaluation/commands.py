"""Running `sgp eval`, and making the stores and files that it reads."""

import json
from dataclasses import replace

from sgp.data.store import Store, write_store
from sgp.graph import Graphs
from tests.commands import sgp


def evaluate(*overrides, out=None, check=True):
    """Without the report and W&B, unless the overrides ask for them."""
    destination = [f"run_dir={out}"] if out else []
    return sgp("eval", "report=false", "logger=none", *destination, *overrides, check=check)


def metrics(directory):
    return json.loads((directory / "metrics.json").read_text(encoding="utf-8"))


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_graphs(path, graphs):
    path.write_text("".join(graph.to_json() + "\n" for graph in graphs), encoding="utf-8")
    return path


def altered(source, path, /, *, test=lambda graph: graph, vocabulary=None, **origin):
    """A copy of a store, with a function applied to each test graph, or with other names, or another origin."""
    store = Store.open(source)
    splits = store.splits | {"test": Graphs.of(store.vocabulary, map(test, store.split("test")))}
    write_store(path, vocabulary or store.vocabulary, splits, replace(store.origin, **origin), store.images)
    return path
