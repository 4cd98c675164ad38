"""The results in one of Label Studio's annotations: regions, and the arrows between them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from sgp.data.preprocess.json_files import ClassName, Coordinate, Id, Side, checked
from sgp.data.preprocess.regions import around, around_brush, around_ellipse, around_turned
from sgp.errors import SgpError
from sgp.graph import Floats

SHAPES = ("rectangle", "polygon", "ellipse", "brush", "keypoint", "bitmask", "vector")

Result = dict[str, Any]


class Value(TypedDict, total=False):
    """In percent of the image's width and height."""

    x: Coordinate  # a rectangle's first corner, or an ellipse's centre
    y: Coordinate
    width: Coordinate
    height: Coordinate
    radiusX: Coordinate
    radiusY: Coordinate
    rotation: Coordinate | None  # in degrees, clockwise about (x, y)
    points: list[tuple[Coordinate, Coordinate]]
    rle: list[Annotated[int, Field(ge=0, le=255)]]


class Drawn(TypedDict):
    original_width: NotRequired[Side | None]
    original_height: NotRequired[Side | None]
    item_index: NotRequired[int | None]  # the page, in a task with a list of images
    value: Value


class Relation(TypedDict):
    from_id: Id
    to_id: Id
    direction: NotRequired[Literal["right", "left", "bi"]]  # the arrow points at to_id, at from_id, or at both
    labels: NotRequired[list[ClassName] | None]


class Region(NamedTuple):
    id: str
    image: tuple[str, int]  # the name of the <Image> tag, and the page
    labels: list[str]
    shape: str  # empty for a rectangle
    box: list[float] | None  # in fractions of the image's size
    size: tuple[int, int] | None


class Arrow(NamedTuple):
    ends: list[tuple[str, str]]  # subject and object, in each of its directions
    labels: list[str]


def is_drawn(result: Result) -> bool:
    value = result["value"] if isinstance(result.get("value"), dict) else {}
    kinds = [str(result.get("type")).lower(), *value]
    return any(kind.startswith(SHAPES) for kind in kinds) or value.keys() >= {"labels", "height"}


def class_tag(results: list[Result], path: Path) -> str | None:
    """The per-region Taxonomy or Choices that gives the classes, in a project whose regions have no labels."""
    if any(_labels(result, None) for result in results):
        return None
    ids = {str(result.get("id")) for result in results if is_drawn(result)}
    for kind in ("taxonomy", "choices"):
        tags = {
            str(each.get("from_name")) for each in results if each.get("type") == kind and str(each.get("id")) in ids
        }
        if len(tags) > 1:
            raise SgpError(f"{path}: regions have no labels, and any of the tags {sorted(tags)} could be the class")
        if tags:
            return tags.pop()
    return None


def regions(results: list[Result], where: str, tag: str | None) -> Iterator[Region]:
    """A region has a result for each tag that describes it, all with its id."""
    labels: dict[str, list[str]] = {}
    firsts: dict[str, int] = {}
    for number, result in enumerate(results):
        key = str(result.get("id", number))
        labels[key] = labels.get(key) or checked(list[ClassName], _labels(result, tag), f"{where}[{number}]: labels")
        if is_drawn(result):
            firsts.setdefault(key, number)
    for key, number in firsts.items():
        drawn = checked(Drawn, results[number], f"{where}[{number}]")
        width, height = drawn.get("original_width"), drawn.get("original_height")
        size = (width, height) if width and height else None
        try:
            shape, box = _box(drawn["value"], np.array(size or (1, 1)))
        except KeyError as error:
            raise SgpError(f"{where}[{number}]['value'] has no {error}") from error
        except ValueError as error:
            raise SgpError(f"{where}[{number}] has a brush region that cannot be decoded: {error}") from error
        image = str(results[number].get("to_name")), drawn.get("item_index") or 0
        fractions = None if box is None else list(box / np.tile(size or (1, 1), 2))
        yield Region(key, image, labels[key], shape, fractions, size)


def arrows(results: list[Result], where: str) -> Iterator[Arrow]:
    for number, result in enumerate(results):
        if result.get("type") == "relation" or "from_id" in result:
            relation = checked(Relation, result, f"{where}[{number}]")
            ends, direction = (relation["from_id"], relation["to_id"]), relation.get("direction", "right")
            pairs = {"right": [ends], "left": [ends[::-1]], "bi": [ends, ends[::-1]]}
            yield Arrow(pairs[direction], relation.get("labels") or [])


def _labels(result: Result, tag: str | None) -> Any:
    value = result["value"] if isinstance(result.get("value"), dict) else {}
    if tag is None:
        return next((value[key] for key in value if key.endswith("labels") and value[key]), [])
    chosen = value.get("taxonomy") or value.get("choices") if str(result.get("from_name")) == tag else None
    return [path[-1] if isinstance(path, list) and path else path for path in chosen or ()]


def _box(value: Value, size: Floats) -> tuple[str, Floats | None]:
    """A region's shape, and the box around it in pixels. A key point has none."""
    scale, degrees = size / 100, value.get("rotation") or 0
    if value.get("points"):
        return "polygon", around(value["points"] * scale)
    if "rle" in value:
        return "brush region", around_brush(bytes(value["rle"]), *size.tolist())
    if "radiusX" in value:
        centre, radii = (value["x"], value["y"]) * scale, (value["radiusX"], value["radiusY"]) * scale
        return "ellipse", around_ellipse(centre, radii, degrees)
    if "height" in value:
        corner, sides = (value["x"], value["y"]) * scale, (value["width"], value["height"]) * scale
        return "", around_turned(np.concatenate([corner, corner + sides]), degrees, corner)
    return "", None
