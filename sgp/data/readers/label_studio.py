"""Label Studio's JSON export of a project with RectangleLabels and Relations."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, NotRequired

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from sgp.data.preprocess.collector import GraphCollector
from sgp.data.preprocess.image_sizes import fractions_to_pixels, measure
from sgp.data.preprocess.json_files import ClassName, Coordinate, Id, Side, checked, stream_checked
from sgp.data.preprocess.layouts import split_files, split_in_name
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import Advice, PreprocessStats, ReaderOptions, Source
from sgp.data.readers.label_studio_images import find_images, image_address
from sgp.data.store import Origin
from sgp.errors import SgpError, first_few
from sgp.settings import UserPath

ADVICE = Advice(
    boxes="Label Studio's x, y, width and height are percentages of the image's size, not pixels",
    relations="Only rectangles that have a label are read, not polygons, brushes or key points",
    no_relations="add <Relations> to the labelling setup, join boxes, label each relation, and submit the tasks",
)
UNLABELLED = "In Label Studio, open each relation in the Relations panel and choose its label"


class Annotation(TypedDict):
    result: list[dict[str, Any]]
    was_cancelled: NotRequired[bool | None]
    ground_truth: NotRequired[bool | None]
    updated_at: NotRequired[str | None]


class Task(TypedDict):
    data: dict[str, Any]
    annotations: NotRequired[list[Annotation] | None]


class Rectangle(TypedDict):
    """In percent of the image's width and height."""

    x: Coordinate
    y: Coordinate
    width: Coordinate
    height: Coordinate
    rotation: NotRequired[Coordinate | None]  # in degrees, clockwise about (x, y)
    rectanglelabels: NotRequired[list[ClassName] | None]
    labels: NotRequired[list[ClassName] | None]  # where the setup has separate Rectangle and Labels tags


class Region(TypedDict):
    id: NotRequired[Id]
    original_width: NotRequired[Side | None]
    original_height: NotRequired[Side | None]
    value: Rectangle


class Relation(TypedDict):
    from_id: Id
    to_id: Id
    direction: NotRequired[Literal["right", "left", "bi"]]  # the arrow points at to_id, at from_id, or at both
    labels: NotRequired[list[ClassName] | None]


Root = Annotated[Annotated[list[UserPath], Field(min_length=1)] | UserPath | None, Field(union_mode="left_to_right")]
Chosen = dict[str, tuple[str, Annotation]]  # by image address: an annotation, after its place in an export


def read(options: ReaderOptions, *, root: Root) -> Source:
    exports = _exports(root)
    home, stats, collector = exports[0].parent, options.stats, GraphCollector()
    annotated: defaultdict[str, Chosen] = defaultdict(dict)
    for path in exports:
        split = split_in_name(path.name) or "train"
        _choose_annotations(path, annotated[split], split, stats)
    images = options.images or home
    files = find_images({address for each in annotated.values() for address in each}, images)
    stems = Counter(PurePosixPath(file).stem for file in files.values())
    for split, annotations in annotated.items():
        for address, (where, annotation) in annotations.items():
            file, stem = files[address], PurePosixPath(files[address]).stem
            regions = _regions(annotation, where, split, stats)
            entities = [(_labels(region)[0], _box(region)) for region in regions.values()]
            relations = list(_relations(annotation, where, list(regions), split, stats))
            size = next(filter(None, map(_size, regions.values())), None)
            collector.add(split, stem if stems[stem] == 1 else file, entities, relations, file=file, size=size)
    splits, found = measure(collector.splits(stats), images, stats, upright=True)  # a browser applies EXIF rotation
    splits, units = fractions_to_pixels(splits, stats)
    origin = Origin("label_studio", home.resolve().name, box_units=units, upright=True)
    return Source(splits, origin, found, advice=ADVICE)


def _exports(root: Path | list[Path] | None) -> list[Path]:
    if not isinstance(root, list):
        return list(split_files(root, "*.json", "JSON export of Label Studio")[1].values())
    if absent := [path for path in root if not path.is_file()]:
        raise SgpError(f"data.root lists {first_few(absent)}, which is not a file")
    return root


def _choose_annotations(path: Path, chosen: Chosen, split: str, stats: PreprocessStats) -> None:
    """Add an export's annotations to `chosen`. Each image keeps its ground truth, or else its latest."""

    def rank(annotation: Annotation) -> tuple[bool, str]:
        return bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""

    count = 0
    for number, record in enumerate(stream_checked(dict[str, Any], path)):
        if "data" not in record:
            raise SgpError(f"{path}[{number}] has no 'data'. Export as JSON: JSON-MIN, CSV and COCO lose the relations")
        task = checked(Task, record, f"{path}[{number}]")
        submitted = [(n, each) for n, each in enumerate(task.get("annotations") or ()) if not each.get("was_cancelled")]
        stats.add("tasks that were skipped or not annotated (dropped)", split, not submitted)
        count += len(submitted)
        for n, annotation in submitted:
            address = image_address(task["data"], f"{path}[{number}]")
            stats.add(
                "further annotations of an image (the ground truth or the latest is kept)", split, address in chosen
            )
            if address not in chosen or rank(annotation) >= rank(chosen[address][1]):
                chosen[address] = f"{path}[{number}]['annotations'][{n}]['result']", annotation
    if not count:
        raise SgpError(f"{path} has no submitted annotation. Predictions and drafts count once they are submitted")


def _regions(annotation: Annotation, where: str, split: str, stats: PreprocessStats) -> dict[str, Region]:
    """The labelled rectangles by id. A region has a result for each tag that describes it, all with its id."""
    regions, drawn = {}, set()
    for number, result in enumerate(annotation["result"]):
        kind, value = str(result.get("type")).lower(), result.get("value")
        if kind.startswith(("rectangle", "polygon", "brush", "keypoint", "ellipse")):
            drawn.add(str(result.get("id", number)))
        if isinstance(value, dict) and ("rectanglelabels" in value or value.keys() >= {"labels", "height"}):
            region = checked(Region, result, f"{where}[{number}]")
            if _labels(region):
                regions[region.get("id", str(number))] = region
                stats.add("boxes with several labels (the first is kept)", split, len(_labels(region)) > 1)
    stats.add("regions that are not labelled rectangles (dropped)", split, len(drawn - regions.keys()))
    return regions


def _relations(
    annotation: Annotation, where: str, ids: list[str], split: str, stats: PreprocessStats
) -> Iterator[tuple[int, int, str]]:
    positions = {region_id: position for position, region_id in enumerate(ids)}
    for number, result in enumerate(annotation["result"]):
        if result.get("type") == "relation" or "from_id" in result:
            relation = checked(Relation, result, f"{where}[{number}]")
            start, end = positions.get(relation["from_id"], MISSING_BOX), positions.get(relation["to_id"], MISSING_BOX)
            pairs = {"right": [(start, end)], "left": [(end, start)], "bi": [(start, end), (end, start)]}
            labels = relation.get("labels") or []
            stats.lose_relations("relations without a label (dropped)", split, not labels, UNLABELLED)
            yield from ((s, o, label) for label in labels for s, o in pairs[relation.get("direction", "right")])


def _labels(region: Region) -> list[str]:
    return region["value"].get("rectanglelabels") or region["value"].get("labels") or []


def _size(region: Region) -> tuple[int, int] | None:
    width, height = region.get("original_width"), region.get("original_height")
    return (width, height) if width and height else None


def _box(region: Region) -> list[float]:
    """The upright box around the rectangle, as fractions of the image's size."""
    value, size = region["value"], np.array(_size(region) or (1, 1))
    angle = np.radians(value.get("rotation") or 0)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    offsets = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (value["width"], value["height"]) * size @ rotation
    corners = (offsets / size + (value["x"], value["y"])) / 100  # [4, 2]
    return [*corners.min(0), *corners.max(0)]
