"""The Panoptic Scene Graph data set (Yang et al., 2022), by its boxes. The masks are not read."""

from pathlib import Path
from typing import Literal, NotRequired

from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from sgp.data.preprocess.collector import GraphCollector
from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.json_files import Box, ClassName, Id, Name, Position, Side, stream_checked
from sgp.data.preprocess.layouts import unknown_layout, visible
from sgp.data.preprocess.source import Advice, ReaderOptions, Source, folder
from sgp.data.store import Origin
from sgp.errors import SgpError
from sgp.graph import Vocabulary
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
    if not (labels := things + stuff):
        raise SgpError(f"{path} is not in PSG's layout: it needs thing_classes, stuff_classes and predicate_classes")
    collector, images, stats = (
        GraphCollector(Vocabulary.of(labels, predicates)),
        options.images or path.parent,
        options.stats,
    )
    test_ids, seen = set(stream_checked(Id, path, "test_image_ids")), set()
    for record in stream_checked(Record, path, "data"):
        seen.add(image_id := record["image_id"])
        try:
            entities = [(labels[box["category_id"]], _corners(box)) for box in record["annotations"]]
            relations = [(s, o, predicates[p]) for s, o, p in record.get("relations") or ()]
        except IndexError as error:
            raise SgpError(
                f"{path}: image {image_id} uses an id past the end of the class lists; ids count from 0"
            ) from error
        file = locate(images, [place + record["file_name"].replace("\\", "/") for place in IMAGE_FOLDERS])
        split = "test" if image_id in test_ids else "train"
        collector.add(split, image_id, entities, relations, file=file, size=(record["width"], record["height"]))
    stats.add("test_image_ids without an image (ignored)", "test", len(test_ids - seen))
    splits, found = measure(collector.splits(stats), images, stats, upright=False)
    stats.notes.append("Entities are matched by box. This is not PSG's mask protocol, so results do not compare.")
    return Source(splits, Origin("psg", "PSG (boxes, not masks)"), found, advice=ADVICE, published=True)


def _find(root: Path) -> Path:
    if len(paths := visible(root, "psg.json") or visible(root, "psg*.json")) != 1:
        raise unknown_layout(root, "psg.json", "data.root=FILE names another file")
    return paths[0]


def _corners(annotation: Annotation) -> Box:
    x, y, right, bottom = annotation["bbox"]
    return (x, y, x + right, y + bottom) if annotation.get("bbox_mode") == 1 else (x, y, right, bottom)
