"""The account that preprocessing gives of itself. It is printed, kept in the store and shown in the data report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tabulate import tabulate

from sgp.data.store import SPLITS, Store
from sgp.graph import Graphs

Table = Mapping[str, Mapping[str, int]]  # by row, by split


def count(splits: Mapping[str, Graphs]) -> dict[str, dict[str, int]]:
    present = {name: splits[name] for name in SPLITS if name in splits}
    return {
        "images": {name: len(graphs) for name, graphs in present.items()},
        "images with a relation": {name: int(np.count_nonzero(g.relation_counts)) for name, g in present.items()},
        "boxes": {name: len(graphs.boxes) for name, graphs in present.items()},
        "relations": {name: len(graphs.relations) for name, graphs in present.items()},
    }


def tables(summary: Mapping[str, Any]) -> list[list[list[str]]]:
    """The tables that have rows, as text cells. Each begins with its header."""
    titles = {"read": "Read", "events": "Changed, dropped or noticed", "stored": "Stored"}
    return [_cells(title, summary[key]) for key, title in titles.items() if summary.get(key)]


def describe(store: Store) -> str:
    origin, vocabulary = store.origin, store.vocabulary
    heading = f"{origin.title}: {len(vocabulary.labels):,} labels, {len(vocabulary.predicates) - 1:,} predicates"
    blocks = [
        tabulate(cells, "firstrow", disable_numparse=True, colalign=["left"] + ["right"] * (len(cells[0]) - 1))
        for cells in tables(origin.summary)
    ]
    return "\n\n".join(filter(None, [heading, *blocks, "\n".join(origin.summary["notes"])]))


def _cells(title: str, table: Table) -> list[list[str]]:
    columns = [name for name in (*SPLITS, "all") if any(name in row for row in table.values())]
    body = [[name, *(f"{row[c]:,}" if c in row else "" for c in columns)] for name, row in table.items()]
    return [[title, *columns], *body]
