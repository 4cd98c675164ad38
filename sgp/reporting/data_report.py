"""The data report: a page on which a wrong box convention or a skewed vocabulary shows before any training."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import escape

from sgp.data.preprocess.summary import tables
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.files import write_text
from sgp.graph import Ints, SceneGraph
from sgp.reporting.pages import render

SAMPLES = {"train": 2, "val": 1, "test": 1}
READABLE_ROWS = 40  # samples have at most this many boxes and relations, where there is a choice


@dataclass(frozen=True)
class Frequency:
    name: str
    counts: list[int]  # by split
    share: float  # of the most frequent class


@dataclass(frozen=True)
class Sample:
    caption: str
    drawing: str


def refresh_report(store: Store, augment: Mapping[str, Any], *, wanted: bool) -> Path | None:
    """Write NAME.report.html beside the store, or only remove the report of the store that it replaced.

    If that name is taken by the user's file or by another store's report, NAME.h5.report.html is used.
    """
    names = store.path.with_suffix(".report.html"), store.path.with_name(f"{store.path.name}.report.html")
    for path in names:
        if _is_report_of(path, store):
            path.unlink()
    if not wanted:
        return None
    if not (free := [path for path in names if not os.path.lexists(path)]):
        raise SgpError(
            f"the store was written, but its report would replace {names[1]}: move that, or set report=false"
        )
    write_report(store, augment, free[0])
    return free[0]


def write_report(store: Store, augment: Mapping[str, Any], path: Path) -> None:
    """`augment` has the settings of the default augmentation."""
    splits, vocabulary = store.splits, store.vocabulary
    frequencies = {
        "Labels": _frequencies(vocabulary.labels, {name: graphs.labels for name, graphs in splits.items()}),
        "Predicates": _frequencies(vocabulary.predicates[1:], {n: g.relations[:, 2] - 1 for n, g in splits.items()}),
    }
    samples = [sample for split in splits for sample in _samples(store, split)]
    sections = {"frequencies": frequencies, "samples": samples, "augmented": _augmented(store, augment)}
    write_text(path, render("data_report.html", store=store, tables=tables(store.origin.summary), **sections))


def _is_report_of(path: Path, store: Store) -> bool:
    """By the line under the template's heading, which has been the same in every release."""
    line = f"<code>{escape(store.path.name)}</code>, read as <code>data="
    return path.is_file() and line.encode() in path.read_bytes()


def _frequencies(names: Sequence[str], indices: Mapping[str, Ints]) -> list[Frequency]:
    counts = np.column_stack([np.bincount(values, minlength=len(names)) for values in indices.values()])
    totals = counts.sum(1)
    shares = totals / totals.max(initial=1)
    return [Frequency(names[row], counts[row].tolist(), shares[row]) for row in np.argsort(-totals, kind="stable")]


def _chosen(store: Store, split: str, count: int) -> list[SceneGraph]:
    """A random few, preferring images that have a file and a graph small enough to read."""
    graphs = store.splits[split]
    awkward = (graphs.relation_counts == 0) | (np.maximum(graphs.box_counts, graphs.relation_counts) > READABLE_ROWS)
    order = np.lexsort((np.random.default_rng(0).random(len(graphs)), awkward)).tolist()
    with_file = list(islice((index for index in order if store.image_path(graphs.files[index])), count))
    return [graphs[index] for index in with_file or order[:count]]


def _samples(store: Store, split: str) -> list[Sample]:
    from sgp.reporting.drawing import data_uri, draw  # matplotlib is slow to import

    samples = []
    for graph in _chosen(store, split, SAMPLES[split] if len(store.splits) > 1 else sum(SAMPLES.values())):
        try:
            remark = graph.file if (image := store.image(graph.file)) else "no image file"
        except SgpError as error:  # only its header has been read so far
            image, remark = None, str(error)
        samples.append(Sample(f"{split}, image {graph.image_id} ({remark})", data_uri(draw(graph, image))))
    return samples


def _augmented(store: Store, settings: Mapping[str, Any]) -> list[Sample]:
    """The training samples again, as a backbone that trains would get them."""
    if "train" not in store.splits or store.images is None:
        return []
    import torch  # slow to import

    from sgp.data.examples import Example
    from sgp.data.transforms import Augment
    from sgp.reporting.drawing import data_uri, draw

    transform, samples = Augment(store.splits["train"], **settings), []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for graph in _chosen(store, "train", SAMPLES["train"]):
            with suppress(SgpError):  # its plain sample says why
                if graph.size and (image := store.image(graph.file)):
                    example = transform(Example.of(image, graph))
                    drawing = data_uri(draw(example.graph(graph), example.image))
                    samples.append(Sample(f"train, image {graph.image_id}, augmented", drawing))
    return samples
