"""The two ways to add relations to COCO files: inside each file (Maelic's SGG-Benchmark), or in RelTR's rel.json."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NotRequired

from pycocotools.coco import COCO
from pydantic import AliasPath, BeforeValidator, Field
from typing_extensions import TypedDict

from sgp.data.preprocess.json_files import Box, ClassName, Coordinate, Id, Name, Side, checked, read_checked
from sgp.data.preprocess.layouts import SPLIT_NAMES, unknown_layout, visible
from sgp.data.preprocess.source import PreprocessStats
from sgp.errors import SgpError

FILE_PATTERNS = (  # the first that matches for any split is the layout
    "{}/_annotations.coco.json",
    "{}_relations.json",
    "annotations/{}_relations.json",
    "{}.json",
    "annotations/{}.json",
    "instances_{}*.json",
    "annotations/instances_{}*.json",
)
BACKGROUND = ("background", "bg", "no relation", "norelation", "none", "n/a")  # once underscores are spaces
NEEDS = (
    'a COCO file needs "rel_categories": [{"id": 1, "name": "on"}] and "rel_annotations": '
    '[{"subject_id": 1, "object_id": 2, "predicate_id": 1}], where the ends are annotation ids'
)


class ImageRecord(TypedDict):
    id: Id
    file_name: NotRequired[Name | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]


class Mask(TypedDict):
    counts: str | list[Annotated[int, Field(ge=0, lt=2**32)]]
    size: tuple[Annotated[Side, Field(gt=0)], Annotated[Side, Field(gt=0)]]


def _paired(polygon: Any) -> Any:
    return [polygon[at : at + 2] for at in range(0, len(polygon), 2)] if isinstance(polygon, list) else polygon


Polygon = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1), BeforeValidator(_paired)]


class Region(TypedDict):
    image_id: Id
    bbox: Box
    degrees: NotRequired[
        Annotated[Coordinate | None, Field(validation_alias=AliasPath("attributes", "rotation"))]
    ]  # CVAT's
    outline: NotRequired[list[Polygon] | Mask]


class Annotation(Region):
    id: Id
    category_id: Id


def with_outline(record: Any) -> Any:
    """The segmentation is read only where there is no box, or an empty one in its place."""
    if isinstance(record, dict) and record.get("segmentation") and record.get("bbox") in (None, [], [0, 0, 0, 0]):
        return record | {"bbox": [0, 0, 0, 0], "outline": record["segmentation"]}
    return record


class Category(TypedDict):
    id: Id
    name: ClassName
    supercategory: NotRequired[Any]


class Relation(TypedDict):
    image_id: NotRequired[Id]
    subject_id: Id
    object_id: Id
    predicate_id: Id


class CocoFile(TypedDict):
    images: list[ImageRecord]
    annotations: list[Annotated[Annotation, BeforeValidator(with_outline)]]
    categories: list[Category]
    rel_categories: NotRequired[list[Any]]  # records or bare names
    rel_annotations: NotRequired[list[Relation]]


Rows = dict[str, list[tuple[Id, Id, Id]]]  # by image id: subject, object and predicate, as the file cites them


@dataclass(frozen=True)
class Part:
    """One split, in terms that both layouts share."""

    path: Path
    coco: COCO
    predicates: dict[str, str]  # names by id
    relations: Rows


def find_files(root: Path) -> dict[str, Path]:
    """Each split's file."""
    for pattern in ("{}.json",) if (root / "rel.json").is_file() else FILE_PATTERNS:
        files: dict[str, Path] = {}
        for name, split in SPLIT_NAMES.items():
            for path in visible(root, pattern.format(name)):
                if files.setdefault(split, path) != path:
                    raise SgpError(f"{root} has both {files[split]} and {path}: keep one, or set data.annotations")
        if files:
            return files
    needed = "SPLIT/_annotations.coco.json, SPLIT_relations.json or SPLIT.json, for train, val or test"
    raise unknown_layout(root, needed, "data.annotations.train=FILE names another file")


def maelic_parts(paths: Mapping[str, Path]) -> Iterator[tuple[str, Part]]:
    files = {split: read_checked(CocoFile, path) for split, path in paths.items()}
    used = {row["predicate_id"] for file in files.values() for row in file.get("rel_annotations", ())}
    for split, file in files.items():
        path, coco = paths[split], _index(file)
        if used and "rel_annotations" not in file:
            raise SgpError(f"{path} has {len(file['annotations']):,} boxes but no relations; {NEEDS}")
        if file.get("rel_annotations") and "rel_categories" not in file:
            raise SgpError(f"{path} has {len(file['rel_annotations']):,} relations but no names for them; {NEEDS}")
        listed, where = file.get("rel_categories", []), f"{path}['rel_categories']"
        if listed and isinstance(listed[0], str):
            names = checked(list[ClassName], listed, where)
            predicates = _numbered(names, first=0 if "0" in used or _is_background(names[0]) else 1)
        else:
            predicates = names_by_id(checked(list[Category], listed, where), path)

        relations = defaultdict(list)
        for row in file.get("rel_annotations", ()):
            if len(coco.anns) < len(file["annotations"]) and "image_id" not in row:
                raise SgpError(f"{path}: annotation ids repeat between images, so each relation needs an image_id")
            ends = row["subject_id"], row["object_id"]
            image = row.get("image_id") or next((coco.anns[end]["image_id"] for end in ends if end in coco.anns), "")
            relations[image].append((*ends, row["predicate_id"]))
        yield split, Part(path, coco, predicates, relations)


def reltr_parts(paths: Mapping[str, Path], path: Path, stats: PreprocessStats) -> Iterator[tuple[str, Part]]:
    """`path` is rel.json."""
    content = read_checked(dict[str, Any], path)
    names = checked(list[ClassName], content.get("rel_categories"), f"{path}['rel_categories']")
    keys = {SPLIT_NAMES[key]: key for key in content if key in SPLIT_NAMES}
    if absent := [file.name for split, file in paths.items() if split not in keys]:
        raise SgpError(f"{path} has no relations for {absent[0]}")
    relations = {split: checked(Rows, content[keys[split]], f"{path}[{keys[split]!r}]") for split in paths}
    for split, rows in relations.items():
        # RelTR's loader fails on an image without relations, so its users give such an image this one.
        for image_id in [image_id for image_id, each in rows.items() if each == [("0", "0", "0")]]:
            stats.add("placeholder relations [0, 0, 0] (dropped)", split)
            del rows[image_id]
    used = {predicate for rows in relations.values() for each in rows.values() for *_, predicate in each}
    predicates = _reltr_predicates(names, used, stats)
    for split, file in paths.items():
        yield split, Part(file, _index(read_checked(CocoFile, file)), predicates, relations[split])


def names_by_id(categories: list[Category], path: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        if names.setdefault(key := category["id"], category["name"]) != category["name"]:
            raise SgpError(f"{path}: the id {key} is both {names[key]!r} and {category['name']!r}")
    return names


def _reltr_predicates(names: Sequence[str], used: Set[str], stats: PreprocessStats) -> dict[str, str]:
    """RelTR's list for Visual Genome begins with the background. Its list for Open Images begins with a predicate."""
    if not names or "0" in used or _is_background(names[0]):
        return _numbered(names, first=0)
    if str(len(names)) in used:
        return _numbered(names, first=1)
    stats.notes.append(f"No relation uses predicate 0, {names[0]!r}, so it is taken for the background.")
    return _numbered(names[1:], first=1)


def _numbered(names: Sequence[str], first: int) -> dict[str, str]:
    return {
        str(key): "__background__" if key == 0 and _is_background(name) else name
        for key, name in enumerate(names, first)
    }


def _is_background(name: str) -> bool:
    return name.lower().replace("_", " ").replace("-", " ").strip() in BACKGROUND


def _index(file: CocoFile) -> COCO:
    coco = COCO()  # given a path, it would read the file in the locale's encoding
    coco.dataset = file
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
