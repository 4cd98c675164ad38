"""The Visual Relationship Detection data set (Lu et al., 2016), with or without its images."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.json_files import Box, ClassName, Name, Side, read_checked
from sgp.data.preprocess.layouts import unknown_layout
from sgp.data.preprocess.source import Advice, ReaderOptions, Source, folder
from sgp.data.store import SPLITS, Origin
from sgp.errors import SgpError
from sgp.graph import Graphs, SceneGraph, Vocabulary
from sgp.settings import UserPath

ADVICE = Advice(boxes="In VRD's layout, `bbox` is ymin, ymax, xmin, xmax, in pixels")


class End(TypedDict):
    category: NonNegativeInt
    bbox: Box  # ymin, ymax, xmin, xmax


class Relation(TypedDict):
    subject: End
    object: End
    predicate: NonNegativeInt


class Size(TypedDict):
    width: Side
    height: Side


def read(options: ReaderOptions, *, root: UserPath | None) -> Source:
    root = folder(root, "data.root")
    if not (present := [split for split in SPLITS if (root / f"annotations_{split}.json").is_file()]):
        raise unknown_layout(root, "annotations_train.json or annotations_test.json")
    labels, predicates = (read_checked(list[ClassName], root / name) for name in ("objects.json", "predicates.json"))
    vocabulary = Vocabulary.of(labels, predicates)
    splits = {split: Graphs.of(vocabulary, _graphs(options, root, split, vocabulary)) for split in present}
    splits, images = measure(splits, options.images or root, options.stats, upright=False)
    return Source(splits, Origin("vrd", "VRD"), images, advice=ADVICE)


def _graphs(options: ReaderOptions, root: Path, split: str, vocabulary: Vocabulary) -> Iterator[SceneGraph]:
    path, sizes = root / f"annotations_{split}.json", _sizes(root / f"{split}_image_metadata.json")
    for name, rows in read_checked(dict[Name, list[Relation]], path).items():
        if not rows:
            options.stats.add("images without any annotation (dropped)", split)
            continue
        entities: dict[tuple[int, tuple[float, ...]], int] = {}  # an entity is a distinct label and box
        ends = [
            entities.setdefault((end["category"], end["bbox"]), len(entities))
            for row in rows
            for end in (row["subject"], row["object"])
        ]
        labels, predicates = [label for label, _ in entities], [row["predicate"] + 1 for row in rows]
        if max(labels) >= len(vocabulary.labels) or max(predicates) >= len(vocabulary.predicates):
            raise SgpError(f"{path}: {name} uses an id past the end of objects.json or predicates.json")
        stem = PurePosixPath(name).stem  # the release names a few files with the wrong suffix
        places = (f"sg_{split}_images/", f"sg_dataset/sg_{split}_images/", "")
        yield SceneGraph(
            vocabulary,
            np.array([(x1, y1, x2, y2) for _, (y1, y2, x1, x2) in entities]),
            np.array(labels),
            np.column_stack([ends[::2], ends[1::2], predicates]),
            image_id=name,
            file=locate(options.images or root, [place + file for place in places for file in (name, f"{stem}.jpg")]),
            size=sizes.get(stem),
        )


def _sizes(path: Path) -> dict[str, tuple[int, int]]:
    """By file stem. Some copies of the data set have this file."""
    sizes = read_checked(dict[str, Size], path) if path.is_file() else {}
    return {PurePosixPath(name).stem: (size["width"], size["height"]) for name, size in sizes.items()}
