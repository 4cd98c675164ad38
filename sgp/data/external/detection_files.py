"""Detectors' outputs that cite classes by number: COCO and Ultralytics results, and YOLO text."""

import logging
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
import yaml
from typing_extensions import TypedDict

from sgp.data.external.input_settings import InputSettings
from sgp.data.preprocess.json_files import Box, ClassName, Id, Position, Score, checked, read_checked, stream_checked
from sgp.data.preprocess.layouts import visible
from sgp.data.vocabularies import ABSENT, UnknownNames, without_absent
from sgp.errors import SgpError, first_few
from sgp.graph import Floats, SceneGraph, Vocabulary

log = logging.getLogger(__name__)

NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")  # beside YOLO labels, or up to two folders above
NOT_LABELS = ("classes.txt", "train.txt", "val.txt", "test.txt")
YOLO_LINE = "YOLO text has `class cx cy w h` and an optional score on each line, with the box in fractions of the image"
NAMES_KEY = "input.names=FILE gives the names: COCO annotations, a YOLO data.yaml, or a name on each line"


class Result(TypedDict):
    image_id: Id
    category_id: Position
    bbox: Box  # x, y, width, height
    score: NotRequired[Score]
    file_name: NotRequired[str]  # in newer Ultralytics files


class Category(TypedDict):
    id: int
    name: ClassName


class ImageRecord(TypedDict):
    id: Id
    file_name: NotRequired[str]


class CocoNames(TypedDict):
    categories: list[Category]
    images: NotRequired[list[ImageRecord]]


@dataclass(frozen=True)
class Detections:
    tables: dict[str, Floats]  # by image: [N, 6] class id, x1, y1, x2, y2, score
    files: dict[str, str]  # by image, where they are known
    names: Path | None  # the file of class names
    first_id: int | None  # of a list of names; None if the format does not say


def read_results(path: Path, settings: InputSettings) -> Detections:
    rows, files = defaultdict(list), {}
    for number, result in enumerate(stream_checked(Result, path)):
        x, y, width, height = result["bbox"]
        if min(width, height) < 0:
            raise SgpError(f"{path}[{number}]['bbox'] is {list(result['bbox'])}, which is not x, y, width, height")
        rows[result["image_id"]].append((result["category_id"], x, y, x + width, y + height, result.get("score", 1)))
        if "file_name" in result:
            files[result["image_id"]] = result["file_name"]
    if not files and settings.names and settings.names.suffix == ".json":
        images = read_checked(CocoNames, settings.names).get("images", ())
        files = {image["id"]: image["file_name"] for image in images if "file_name" in image and image["id"] in rows}
    return Detections({key: np.array(each) for key, each in rows.items()}, files, settings.names, settings.first_id)


def read_yolo(path: Path, settings: InputSettings) -> Detections:
    """`path` is one image's file, or a folder of them. An image is named by its file's path without the suffix."""
    root, paths = (path, visible(path, "**/*.txt")) if path.is_dir() else (path.parent, [path])
    paths = [each for each in paths if each.name not in NOT_LABELS and not each.name.startswith("README")]
    paths = [each for each in paths if not (settings.names and each.resolve() == settings.names.resolve())]
    if not paths:
        raise SgpError(f"boxes={path} has no STEM.txt for an image. {YOLO_LINE}")
    nearby = (place / name for place in [root, *root.resolve().parents[:2]] for name in NAME_FILES)
    names = settings.names or next((each for each in nearby if each.is_file()), None)
    files = {each.relative_to(root).with_suffix("").as_posix(): each for each in paths}
    tables = {key: _yolo_table(each, fractions=settings.frame in (None, "fractions")) for key, each in files.items()}
    return Detections(tables, {key: str(each.resolve()) for key, each in files.items()}, names, settings.first_id or 0)


def to_graphs(found: Detections, path: Path, vocabulary: Vocabulary, settings: InputSettings) -> dict[str, SceneGraph]:
    """By image, its best boxes in the order of the file, with the labels of `vocabulary`."""
    used = {int(class_id) for table in found.tables.values() for class_id in np.unique(table[:, 0])}
    names = _class_names(found, used, path, vocabulary)
    if unnamed := sorted(used - names.keys()):
        if not settings.drop_unknown:
            raise SgpError(
                f"{path} has class ids without a name in {found.names or 'the vocabulary'}: {first_few(unnamed, 20)}. "
                f"{NAMES_KEY}; input.drop_unknown=true drops those boxes"
            )
        names |= {class_id: f"id {class_id}" for class_id in unnamed}
    own, unknown = (
        Vocabulary.of(dict.fromkeys(names.values()), ()),
        UnknownNames(vocabulary, drop=settings.drop_unknown),
    )
    graphs, cut = {}, 0
    for key, table in found.tables.items():
        table = table[table[:, 5] >= settings.min_score]
        labels = np.array([own.label_index[names[int(class_id)]] for class_id in table[:, 0]], np.int64)
        columns = table[:, 1:5].astype(np.float32), labels, np.empty((0, 3), np.int64), table[:, 5].astype(np.float32)
        graph = unknown.translate(SceneGraph(own, *columns))
        by_score = np.argsort(-np.where(graph.labels == ABSENT, -1, table[:, 5]), kind="stable")
        cut += int(np.count_nonzero(graph.labels[by_score[settings.max_boxes :]] != ABSENT))
        graph.labels[by_score[settings.max_boxes :]] = ABSENT
        graphs[key] = without_absent(graph)
    unknown.report(str(path))
    if cut:
        log.warning(
            "%s: %d boxes past the best input.max_boxes=%d of their image are left out", path, cut, settings.max_boxes
        )
    return graphs


def _yolo_table(path: Path, *, fractions: bool) -> Floats:
    rows = []
    for number, line in enumerate(_text(path).splitlines(), 1):
        if not (cells := line.split()):
            continue
        try:
            class_id, x, y, width, height, score = map(float, cells if len(cells) == 6 else [*cells, "1"])
        except ValueError:
            raise SgpError(f"{path}, line {number} is {line[:60]!r}. {YOLO_LINE}") from None
        in_range = all(-1 <= value <= (2 if fractions else 1e7) for value in (x, y, width, height))
        if not (in_range and class_id.is_integer() and class_id >= 0 and min(width, height) >= 0 and 0 <= score <= 1):
            raise SgpError(f"{path}, line {number} is {line[:60]!r}. {YOLO_LINE}; for pixels, set input.frame=pixels")
        rows.append((class_id, x - width / 2, y - height / 2, x + width / 2, y + height / 2, score))
    return np.array(rows).reshape(-1, 6)


def _class_names(found: Detections, used: Collection[int], path: Path, vocabulary: Vocabulary) -> dict[int, str]:
    """By id. Without a file of names, the ids count through the vocabulary's labels."""
    if found.names and found.names.suffix == ".json":
        return {category["id"]: category["name"] for category in read_checked(CocoNames, found.names)["categories"]}
    listed = _listed_names(found.names) if found.names else dict(enumerate(vocabulary.labels))
    first = found.first_id
    if first is None:
        if used and 0 not in used and max(used) <= max(listed, default=0):
            raise SgpError(
                f"{path} holds COCO or Ultralytics results, whose category ids ({first_few(sorted(used))}) could count "
                f"from 0 or from 1: set input.first_id to the id of {next(iter(listed.values()))!r}. Or {NAMES_KEY}"
            )
        first = int(0 not in used)
    names = {first + position: name for position, name in listed.items()}
    shown = first_few(f"{class_id}={name}" for class_id, name in names.items())
    if found.names:
        log.info("The class names of %s are read from %s: %s", path, found.names, shown)
    else:
        log.warning("%s has no class names, so its ids are taken to be %s. If not, %s", path, shown, NAMES_KEY)
    return names


def _listed_names(path: Path) -> dict[int, str]:
    """By position, from 0."""
    if path.suffix not in (".yaml", ".yml"):
        return dict(enumerate(checked(list[ClassName], _text(path).strip().splitlines(), str(path))))
    try:
        content = yaml.load(_text(path), yaml.BaseLoader)  # everything stays text, as a class named `no` must
    except yaml.YAMLError as error:
        raise SgpError(f"{path} is not valid YAML: {error}") from error
    names = checked(dict[str, Any], content, str(path)).get("names")
    return checked(
        dict[int, ClassName], dict(enumerate(names)) if isinstance(names, list) else names, f"{path}['names']"
    )


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise SgpError(f"{path} is not UTF-8 text: {error}") from error
