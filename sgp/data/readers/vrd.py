"""The Visual Relationship Detection data set (Lu et al., 2016), with or without its images."""

from pathlib import Path, PurePosixPath

from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from sgp.data.preprocess.collector import Entity, GraphCollector, Scene, from_triples
from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.json_files import Box, ClassName, Name, Side, read_checked
from sgp.data.preprocess.layouts import unknown_layout
from sgp.data.preprocess.source import Advice, ReaderOptions, Source, folder
from sgp.data.store import SPLITS, Origin
from sgp.errors import SgpError
from sgp.graph import Vocabulary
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
    collector, images = GraphCollector(Vocabulary.of(labels, predicates)), options.images or root
    for split in present:
        path, sizes = root / f"annotations_{split}.json", _sizes(root / f"{split}_image_metadata.json")
        places = (f"sg_{split}_images/", f"sg_dataset/sg_{split}_images/", "")
        for name, rows in read_checked(dict[Name, list[Relation]], path).items():
            if not rows:
                options.stats.add("images without any annotation (dropped)", split)
                continue
            try:
                entities, relations = _graph(rows, labels, predicates)
            except IndexError as error:
                raise SgpError(f"{path}: {name} uses an id past the end of objects.json or predicates.json") from error
            stem = PurePosixPath(name).stem  # the release names a few files with the wrong suffix
            file = locate(images, [place + file for place in places for file in (name, f"{stem}.jpg")])
            collector.add(split, name, entities, relations, file=file, size=sizes.get(stem))
    splits, found = measure(collector.splits(options.stats), images, options.stats, upright=False)
    return Source(splits, Origin("vrd", "VRD"), found, advice=ADVICE, published=True)


def _graph(rows: list[Relation], labels: list[str], predicates: list[str]) -> Scene:
    def entity(end: End) -> Entity:
        y1, y2, x1, x2 = end["bbox"]
        return labels[end["category"]], (x1, y1, x2, y2)

    return from_triples((entity(row["subject"]), entity(row["object"]), predicates[row["predicate"]]) for row in rows)


def _sizes(path: Path) -> dict[str, tuple[int, int]]:
    """By file stem. Some copies of the data set have this file."""
    sizes = read_checked(dict[str, Size], path) if path.is_file() else {}
    return {PurePosixPath(name).stem: (size["width"], size["height"]) for name, size in sizes.items()}
