"""Other tools' boxes: COCO results and annotations, YOLO text and Label Studio's exports, in a given vocabulary."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import yaml
from pydantic import BeforeValidator
from typing_extensions import TypedDict

from sgp.data.external.input_settings import InputSettings
from sgp.data.external.yolo_text import YOLO_LINE, read_tables
from sgp.data.preprocess.json_files import ClassName, Position, Score, checked, read_checked, stream_checked
from sgp.data.preprocess.layouts import visible
from sgp.data.preprocess.source import PreprocessStats, ReaderOptions
from sgp.data.readers import label_studio
from sgp.data.readers.coco import corners
from sgp.data.readers.coco_layouts import Category, ImageRecord, Region, names_by_id, with_outline
from sgp.data.vocabularies import ABSENT, UnknownNames, without_absent
from sgp.errors import SgpError, first_few
from sgp.graph import MAX_BOXES, Floats, SceneGraph, Vocabulary

log = logging.getLogger(__name__)

NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")  # beside YOLO labels, or up to two folders above
NOT_LABELS = ("classes.txt", "train.txt", "val.txt", "test.txt")
COCO_FIELDS = ("image_id", "file_name", "category_id", "bbox", "score", "area", "iscrowd")
NAMES_KEY = "input.names=FILE gives the names: COCO annotations, a YOLO data.yaml, or a name on each line"

ByImage = dict[str, SceneGraph]
Tables = dict[str, Floats]  # by image: [N, 6] class id, x1, y1, x2, y2, score


class Result(Region):
    category_id: Position
    score: NotRequired[Score]
    file_name: NotRequired[str]  # in newer Ultralytics files
    fields: dict[str, Any]


def _with_fields(record: Any) -> Any:
    """What is not COCO's own bookkeeping passes through to the predicted graph."""
    if not isinstance(record, dict):
        return record
    return with_outline(record) | {"fields": {key: value for key, value in record.items() if key not in COCO_FIELDS}}


class CocoNames(TypedDict):
    categories: list[Category]
    images: NotRequired[list[ImageRecord]]


def read_coco(path: Path, vocabulary: Vocabulary, settings: InputSettings, *, annotations: bool) -> ByImage:
    """A list of results; or a file of `annotations`, which names its own classes and images."""
    names = path if annotations else settings.names
    images = read_checked(CocoNames, names).get("images", []) if names and names.suffix.lower() == ".json" else []
    files = {image["id"]: image.get("file_name") or "" for image in images}
    rows: dict[str, list[Any]] = {key: [] for key in files if annotations}
    fields: dict[str, list[dict[str, Any]]] = {}
    outlined: Any = Annotated[Result, BeforeValidator(_with_fields)]
    for result in stream_checked(outlined, path, "annotations" if annotations else None):
        key, box = result["image_id"], corners(result, "xywh", "", PreprocessStats())
        if min(result["bbox"][2:]) < 0:
            raise SgpError(f"{path}: image {key} has the bbox {list(result['bbox'])}, which is not x, y, width, height")
        rows.setdefault(key, []).append((result["category_id"], *box, result.get("score", 1)))
        fields.setdefault(key, []).append(result["fields"])
        files[key] = result.get("file_name") or files.get(key, "")
    tables = {key: np.array(each).reshape(-1, 6) for key, each in rows.items()}
    return _graphs(tables, files, path, vocabulary, replace(settings, names=names), fields)


def read_yolo(path: Path, vocabulary: Vocabulary, settings: InputSettings) -> ByImage:
    """`path` is one image's file, or a folder of them. An image is named by its file's path without the suffix."""
    root, paths = (path, visible(path, "**/*.txt")) if path.is_dir() else (path.parent, [path])
    paths = [each for each in paths if each.name not in NOT_LABELS and not each.name.startswith("README")]
    paths = [each for each in paths if not (settings.names and each.resolve() == settings.names.resolve())]
    if not paths:
        raise SgpError(f"boxes={path} has no STEM.txt for an image. {YOLO_LINE}")
    nearby = (place / name for place in [root, *root.resolve().parents[:2]] for name in NAME_FILES)
    names = settings.names or next((each for each in nearby if each.is_file()), None)
    files = {each.relative_to(root).with_suffix("").as_posix(): str(each.resolve()) for each in paths}
    tables = dict(zip(files, read_tables(paths, fractions=settings.frame in (None, "fractions")), strict=True))
    return _graphs(tables, files, path, vocabulary, replace(settings, names=names, first_id=settings.first_id or 0))


def read_label_studio(path: Path, vocabulary: Vocabulary, settings: InputSettings, images: Path | None) -> ByImage:
    """As `sgp preprocess` reads it, with its `images` in that folder."""
    splits = label_studio.read(ReaderOptions(path, images), root=[path]).splits.values()
    graphs = {each.file: replace(each.with_rows(np.arange(0)), image_id="") for split in splits for each in split}
    return _translated(graphs, path, vocabulary, settings)


def _graphs(
    tables: Tables,
    files: Mapping[str, str],
    path: Path,
    vocabulary: Vocabulary,
    settings: InputSettings,
    fields: Mapping[str, list[dict[str, Any]]] | None = None,
) -> ByImage:
    used = {int(class_id) for table in tables.values() for class_id in np.unique(table[:, 0])}
    names = _class_names(used, path, vocabulary, settings)
    if (unnamed := sorted(used - names.keys())) and not settings.drop_unknown:
        raise SgpError(
            f"{path} has class ids without a name in {settings.names or 'the vocabulary'}: {first_few(unnamed, 20)}. "
            f"{NAMES_KEY}; input.drop_unknown=true drops those boxes"
        )
    names |= {class_id: f"id {class_id}" for class_id in unnamed}
    own, graphs = Vocabulary.of(dict.fromkeys(names.values()), ()), {}
    for key, table in tables.items():
        table = table[kept := table[:, 5] >= settings.min_score]
        passed = list(compress(fields.get(key, ()), kept)) if fields else None
        labels = np.array([own.label_index[names[int(class_id)]] for class_id in table[:, 0]], np.int64)
        boxes, scores = table[:, 1:5].astype(np.float32), table[:, 5].astype(np.float32)
        graphs[key] = SceneGraph(own, boxes, labels, np.empty((0, 3), np.int64), scores, file=files[key], fields=passed)
    return _translated(graphs, path, vocabulary, settings)


def _translated(graphs: ByImage, path: Path, vocabulary: Vocabulary, settings: InputSettings) -> ByImage:
    """Each image's best boxes, in the order of the file. Boxes without scores have no best, so they all stay."""
    unknown, cut = UnknownNames(vocabulary, drop=settings.drop_unknown), 0
    for key, graph in graphs.items():
        graph = without_absent(unknown.translate(graph))
        if graph.label_scores is not None and (graph.label_scores < 1).any():
            weakest = np.argsort(-graph.label_scores, kind="stable")[settings.max_boxes :]
            graph.labels[weakest], cut = ABSENT, cut + len(weakest)
        elif len(graph.boxes) > MAX_BOXES:
            raise SgpError(f"{path}: image {key} has {len(graph.boxes):,} boxes, past the limit of {MAX_BOXES}")
        graphs[key] = without_absent(graph)
    unknown.report(str(path))
    if cut:
        log.warning("%s: %d boxes past an image's best input.max_boxes=%d are left out", path, cut, settings.max_boxes)
    return graphs


def _class_names(used: set[int], path: Path, vocabulary: Vocabulary, settings: InputSettings) -> dict[int, str]:
    """By id. Without a file of names, the ids count through the vocabulary's labels."""
    file, first = settings.names, settings.first_id
    if file and file.suffix.lower() == ".json":
        by_id = names_by_id(read_checked(CocoNames, file)["categories"], file)
        return checked(dict[int, str], by_id, f"{file}: the ids of its categories")
    listed = _listed_names(file) if file else dict(enumerate(vocabulary.labels))
    if first is None:
        if used and 0 not in used and max(used) <= max(listed, default=0):
            raise SgpError(
                f"{path} holds COCO or Ultralytics results, whose category ids ({first_few(sorted(used))}) could count "
                f"from 0 or from 1: set input.first_id to the id of {next(iter(listed.values()))!r}. Or {NAMES_KEY}"
            )
        first = int(0 not in used)
    names = {first + position: name for position, name in listed.items()}
    shown = first_few(f"{class_id}={name}" for class_id, name in names.items())
    if file:
        log.info("The class names of %s are read from %s: %s", path, file, shown)
    else:
        log.warning("%s has no class names, so its ids are taken to be %s. If not, %s", path, shown, NAMES_KEY)
    return names


def _listed_names(path: Path) -> dict[int, str]:
    """By position, from 0."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix in (".yaml", ".yml"):  # everything stays text, as a class named `no` must
            names = checked(dict[str, Any], yaml.load(text, yaml.BaseLoader), str(path)).get("names")
        else:
            names = text.strip().splitlines()
    except (UnicodeError, yaml.YAMLError) as error:
        raise SgpError(f"{path} cannot be read as UTF-8 text or YAML: {error}") from error
    return checked(dict[int, ClassName], dict(enumerate(names)) if isinstance(names, list) else names, f"{path}: names")
