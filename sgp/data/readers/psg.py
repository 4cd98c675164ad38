"""The Panoptic Scene Graph data set (Yang et al., 2022), by its boxes. The masks are not read."""

from pathlib import Path
from typing import Literal, NotRequired

import numpy as np
from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.json_files import Box, ClassName, Id, Name, Position, Side, stream_checked
from sgp.data.preprocess.layouts import unknown_layout, visible
from sgp.data.preprocess.source import Advice, ReaderOptions, Source, folder
from sgp.data.store import Origin
from sgp.errors import SgpError
from sgp.graph import Graphs, SceneGraph, Vocabulary
from sgp.settings import UserPath

IMAGE_FOLDERS = ("", "coco/", "../coco/", "images/")
ADVICE = Advice(
    boxes="In PSG's layout, `bbox` is x1, y1, x2, y2 in pixels, unless `bbox_mode` is 1",
    relations="In PSG's layout, a relation cites two positions, from 0, in its image's `annotations`",
    no_relations="each image of its `data` needs `relations`: [subject, object, predicate], all from 0",
)


class Annotation(TypedDict):
    bbox: Box
    bbox_mode: NotRequired[Literal[0, 1]]  # Detectron2's: corners, or a corner and a size
    category_id: NonNegativeInt  # through the things, then the stuff


class Record(TypedDict):
    image_id: Id
    file_name: Name
    width: Side
    height: Side
    annotations: list[Annotation]
    relations: NotRequired[list[tuple[Position, Position, NonNegativeInt]] | None]


def read(options: ReaderOptions, *, root: UserPath | None) -> Source:
    path = root if root and root.is_file() else _find(folder(root, "data.root"))
    things, stuff, predicates = (
        list(stream_checked(ClassName, path, f"{kind}_classes")) for kind in ("thing", "stuff", "predicate")
    )
    if not (things + stuff and predicates):
        raise SgpError(f"{path} is not in PSG's layout: it needs thing_classes, stuff_classes and predicate_classes")
    vocabulary, images = Vocabulary.of(things + stuff, predicates), options.images or path.parent
    test_ids = set(stream_checked(Id, path, "test_image_ids"))

    graphs: dict[str, list[SceneGraph]] = {"train": [], "test": []}
    for record in stream_checked(Record, path, "data"):
        graphs["test" if record["image_id"] in test_ids else "train"].append(_graph(record, vocabulary, images, path))
    options.stats.add("test_image_ids without an image (ignored)", "test", max(len(test_ids) - len(graphs["test"]), 0))
    splits = {split: Graphs.of(vocabulary, each) for split, each in graphs.items()}
    splits, found = measure(splits, images, options.stats, upright=False)
    options.stats.notes.append(
        "Entities are matched by box. This is not PSG's mask protocol, so results do not compare."
    )
    return Source(splits, Origin("psg", "PSG (boxes, not masks)"), found, advice=ADVICE)


def _find(root: Path) -> Path:
    if len(paths := visible(root, "psg.json") or visible(root, "psg*.json")) != 1:
        raise unknown_layout(root, "psg.json", "data.root=FILE names another file")
    return paths[0]


def _graph(record: Record, vocabulary: Vocabulary, images: Path, path: Path) -> SceneGraph:
    annotations, rows = record["annotations"], record.get("relations") or []
    labels, relations = [box["category_id"] for box in annotations], [(s, o, p + 1) for s, o, p in rows]
    if any(n >= len(vocabulary.labels) for n in labels) or any(p >= len(vocabulary.predicates) for *_, p in relations):
        raise SgpError(
            f"{path}: image {record['image_id']} uses an id past the end of the class lists; ids count from 0"
        )
    boxes = np.array([box["bbox"] for box in annotations]).reshape(-1, 4)
    has_size = np.array([box.get("bbox_mode") == 1 for box in annotations], bool)
    boxes[has_size, 2:] += boxes[has_size, :2]
    return SceneGraph(
        vocabulary,
        boxes,
        np.array(labels, np.int64),
        np.array(relations, np.int64).reshape(-1, 3),
        image_id=record["image_id"],
        file=locate(images, [place + record["file_name"].replace("\\", "/") for place in IMAGE_FOLDERS]),
        size=(record["width"], record["height"]) if record["width"] and record["height"] else None,
    )
