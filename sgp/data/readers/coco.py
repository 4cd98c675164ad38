"""COCO detection files with relations, in Maelic's layout (SGG-Benchmark) or RelTR's."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired

import numpy as np
from pycocotools.coco import COCO
from typing_extensions import TypedDict

from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.json_files import ClassName, Coordinate, Id, Name, Side, read_checked
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import PreprocessStats, ReaderOptions, Source, folder
from sgp.data.store import SPLITS, Origin
from sgp.errors import SgpError
from sgp.graph import NO_RELATION, Graphs, SceneGraph, Vocabulary

ANNOTATIONS = "_annotations.coco.json"
SPLIT_FOLDERS = {"train": "train", "valid": "val", "val": "val", "test": "test"}
PLACEHOLDERS = ("__background__", NO_RELATION)  # listed by some files, but not classes


class Picture(TypedDict):
    id: Id
    file_name: NotRequired[Name | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]


class Annotation(TypedDict):
    id: Id
    image_id: Id
    category_id: Id
    bbox: tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # x, y, width, height


class Category(TypedDict):
    id: Id
    name: ClassName


class Relation(TypedDict):
    image_id: NotRequired[Id]
    subject_id: Id
    object_id: Id
    predicate_id: Id


class Detections(TypedDict):
    images: list[Picture]
    annotations: list[Annotation]
    categories: list[Category]


class MaelicFile(Detections):
    rel_categories: list[Category]
    rel_annotations: list[Relation]


class RelTRFile(TypedDict):
    rel_categories: list[ClassName]
    train: NotRequired[dict[str, list[tuple[int, int, Id]]]]
    val: NotRequired[dict[str, list[tuple[int, int, Id]]]]
    test: NotRequired[dict[str, list[tuple[int, int, Id]]]]


Rows = Mapping[str, list[tuple[int, int, str]]]  # by image id: two positions among its annotations, a predicate id


@dataclass(frozen=True)
class Part:
    """One split, in terms that both layouts share."""

    path: Path
    coco: COCO
    labels: dict[str, str]  # names by id
    predicates: dict[str, str]
    relations: Rows
    folders: tuple[str, ...]  # where its pictures may be, under the images' folder


def read(options: ReaderOptions, *, root: Path | None, upright: bool | None) -> Source:
    root = folder(root, "data.root")
    is_reltr = (root / "rel.json").is_file()
    parts = dict(_reltr_parts(root) if is_reltr else _maelic_parts(root))
    if not parts:
        raise SgpError(f"{root} has neither SPLIT/{ANNOTATIONS} nor rel.json with SPLIT.json (train, val or test)")
    vocabulary = Vocabulary.of(
        _names(part.labels for part in parts.values()), _names(part.predicates for part in parts.values())
    )
    images = options.images or root
    upright = not is_reltr if upright is None else upright  # RelTR's files hold Visual Genome's boxes
    splits = {
        name: Graphs.of(vocabulary, _graphs(part, vocabulary, images, name, options.stats))
        for name, part in parts.items()
    }
    splits, found = measure(splits, images, options.stats, upright=upright)
    return Source(splits, Origin("coco", root.resolve().name, upright=upright), found)


def _maelic_parts(root: Path) -> Iterator[tuple[str, Part]]:
    if (root / "val" / ANNOTATIONS).is_file() and (root / "valid" / ANNOTATIONS).is_file():
        raise SgpError(f"{root} has both val/ and valid/; keep one")
    for name, split in SPLIT_FOLDERS.items():
        if not (path := root / name / ANNOTATIONS).is_file():
            continue
        file = read_checked(MaelicFile, path)
        coco = _index(file)
        positions = {(image, box["id"]): n for image, boxes in coco.imgToAnns.items() for n, box in enumerate(boxes)}
        ids_repeat = len(coco.anns) < len(file["annotations"])
        if len(positions) < len(file["annotations"]):
            raise SgpError(f"{path}: two annotations of one image have the same id, so relations to them are unclear")
        relations = defaultdict(list)
        for row in file["rel_annotations"]:
            if ids_repeat and "image_id" not in row:
                raise SgpError(f"{path}: annotation ids repeat between images, so each relation needs an image_id")
            image = row.get("image_id") or coco.anns.get(row["subject_id"], {}).get("image_id", "")
            subject, object_ = (
                positions.get((image, end), MISSING_BOX) for end in (row["subject_id"], row["object_id"])
            )
            relations[image].append((subject, object_, row["predicate_id"]))
        labels, predicates = _by_id(file["categories"], path), _by_id(file["rel_categories"], path)
        yield split, Part(path, coco, labels, predicates, relations, folders=(name, ".", "images", f"{name}/images"))


def _reltr_parts(root: Path) -> Iterator[tuple[str, Part]]:
    relations = read_checked(RelTRFile, root / "rel.json")
    predicates = {str(index): name for index, name in enumerate(relations["rel_categories"]) if index}
    for split in SPLITS:
        if not (path := root / f"{split}.json").is_file():
            continue
        if split not in relations:
            raise SgpError(f"{root / 'rel.json'} has no relations for {path.name}")
        file = read_checked(Detections, path)
        rows = relations[split]  # type: ignore[literal-required]
        folders = ("images", ".", "VG_100K", "VG_100K_2")
        yield split, Part(path, _index(file), _by_id(file["categories"], path), predicates, rows, folders)


def _index(file: Detections) -> COCO:
    coco = COCO()  # given a path, it would read the file in the locale's encoding
    coco.dataset = file
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco


def _by_id(categories: list[Category], path: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        if names.setdefault(category["id"], category["name"]) != category["name"]:
            raise SgpError(
                f"{path}: the id {category['id']} is both {names[category['id']]!r} and {category['name']!r}"
            )
    return names


def _names(tables: Iterable[dict[str, str]]) -> list[str]:
    """Splits may number their classes differently, so a class is its name."""
    return list(dict.fromkeys(name for table in tables for name in table.values() if name not in PLACEHOLDERS))


def _graphs(
    part: Part, vocabulary: Vocabulary, images: Path, split: str, stats: PreprocessStats
) -> Iterator[SceneGraph]:
    def lookup(kind: str, key: str, names: dict[str, str], indices: dict[str, int]) -> int:
        if names.get(key) not in indices:
            raise SgpError(f"{part.path}: image {image_id} uses {kind} {key}, which is not among the listed classes")
        return indices[names[key]]

    for kind, rows in (("boxes", part.coco.imgToAnns), ("relations", part.relations)):
        strays = sum(len(rows[image_id]) for image_id in rows if image_id not in part.coco.imgs)
        stats.add(f"{kind} of an image that is not listed (dropped)", split, strays)
    for picture in part.coco.dataset["images"]:
        image_id, name = picture["id"], (picture.get("file_name") or "").replace("\\", "/")
        annotations = part.coco.imgToAnns[image_id]
        boxes = np.array([box["bbox"] for box in annotations]).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = [lookup("category", box["category_id"], part.labels, vocabulary.label_index) for box in annotations]
        relations = [
            (subject, object_, lookup("predicate", predicate, part.predicates, vocabulary.predicate_index))
            for subject, object_, predicate in part.relations.get(image_id, [])
        ]
        width, height = picture.get("width"), picture.get("height")
        yield SceneGraph(
            vocabulary,
            boxes,
            np.array(labels, np.int64),
            np.array(relations, np.int64).reshape(-1, 3),
            image_id=image_id,
            file=name and locate(images, [Path(place, name).as_posix() for place in part.folders]),
            size=(width, height) if width and height else None,
        )
