"""Streaming objects.json and relationships.json, and joining them by image id.

Only numbers stay in memory: every name is held once, and cited by index.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from sgp.data.preprocess.json_files import Coordinate, normalize_class
from sgp.data.preprocess.sanitize import MISSING_BOX, refuse_crowded
from sgp.data.preprocess.source import PreprocessStats
from sgp.data.readers.vg_files import Record, records
from sgp.data.readers.vg_steps import MIN_AREA_SHARE, merge_boxes, normalize_name
from sgp.graph import Floats, Graphs, Ints

MAX_RAW_BOXES = 4_000  # in one image, before merging


class Object(TypedDict):
    object_id: int
    x: Coordinate
    y: Coordinate
    w: Coordinate
    h: Coordinate
    name: NotRequired[str | None]
    names: NotRequired[list[str] | None]


class Relationship(TypedDict):
    subject: Object
    object: Object
    predicate: str


class ObjectsRecord(Record):
    objects: list[Object]


class RelationshipsRecord(Record):
    relationships: list[Relationship]


class Names:
    """Numbers each list of raw names, and knows its normalised and aliased form."""

    def __init__(self, aliases: Mapping[str, str], *, visual_genome: bool) -> None:
        self.aliases, self.visual_genome = aliases, visual_genome
        self.lists: list[tuple[str, ...]] = []
        self._numbers: dict[tuple[str, ...], int] = {}

    def number(self, *raw: str) -> int:
        if raw not in self._numbers:
            self._numbers[raw] = len(self.lists)
            names = map(normalize_name, raw) if self.visual_genome else [normalize_class(raw[0].replace("\0", ""))]
            self.lists.append(tuple(self.aliases.get(name, name) for name in names))
        return self._numbers[raw]


@dataclass(frozen=True)
class Merged:
    """One image after merging, before the vocabulary is known.

    The garbage collector stops visiting tuples of strings. With lists, its passes grow with every image read.
    """

    boxes: Floats  # [N, 4]
    names: tuple[tuple[str, ...], ...]  # [N]
    ends: Ints  # [T, 2] boxes, or MISSING_BOX
    predicates: tuple[str, ...]  # [T]


def merged_images(
    listed: Graphs, objects: Path, relationships: Path, names: Names, predicates: Names, stats: PreprocessStats
) -> Iterator[tuple[str, Merged]]:
    areas = dict(zip(listed.image_ids, listed.sizes.prod(1).tolist(), strict=True))
    relations = {}
    for image_id, record in records(RelationshipsRecord, relationships, stats):
        rows = record["relationships"]
        ends = _table([end for row in rows for end in (row["subject"], row["object"])], names)
        relations[image_id] = ends, tuple(predicates.lists[predicates.number(row["predicate"])][0] for row in rows)
    strays = relations.keys() - areas.keys()

    def merge(image_id: str, own: list[Object]) -> tuple[str, Merged]:
        ends, words = relations.pop(image_id, (_table([], names), ()))
        return image_id, _merge(image_id, _table(own, names), ends, words, areas.pop(image_id), names, stats)

    for image_id, listing in records(ObjectsRecord, objects, stats):
        if image_id in areas:
            yield merge(image_id, listing["objects"])
        else:
            strays.add(image_id)
    if not names.visual_genome:  # a cut of Visual Genome may list only the images that are wanted
        unlisted = sum(len(relations[image_id][1]) for image_id in strays & relations.keys())
        cause = f"The image ids in {relationships.name} must be those in image_data.json"
        stats.lose_relations("relations of an image that is not listed (dropped)", "all", unlisted, cause)
    stats.add("annotated images that are corrupt or not in image_data.json (dropped)", count=len(strays))
    stats.add(f"images that {objects.name} does not list", count=len(areas))
    yield from (merge(image_id, []) for image_id in list(areas))


def _table(objects: list[Object], names: Names) -> Floats:
    """[N, 6] id, number of the names, x, y, width, height."""
    rows = [
        (o["object_id"], names.number(*(o.get("names") or [o.get("name") or ""])), o["x"], o["y"], o["w"], o["h"])
        for o in objects
    ]
    return np.array(rows, np.float64).reshape(-1, 6)


def _merge(
    image_id: str,
    own: Floats,
    ends: Floats,
    predicates: tuple[str, ...],
    area: int,
    names: Names,
    stats: PreprocessStats,
) -> Merged:
    known, end_ids = set(own[:, 0].tolist()), ends[:, 0].tolist()
    dangling = [row for row, object_id in enumerate(end_ids) if object_id not in known]
    if not names.visual_genome:  # nothing is merged, so each is added once
        dangling = list({end_ids[row]: row for row in dangling}.values())
    large = table = np.vstack([own, ends[dangling]])
    if names.visual_genome:
        large = table[(table[:, 4] > 0) & (table[:, 4] * table[:, 5] > MIN_AREA_SHARE * area)]
    refuse_crowded(image_id, len(large), MAX_RAW_BOXES)

    lists = [names.lists[number] for number in large[:, 1].astype(int).tolist()]
    corners = np.hstack([large[:, 2:4], large[:, 2:4] + large[:, 4:]])
    if names.visual_genome:
        firsts = {each[0]: number for number, each in enumerate(lists)}
        boxes, groups = merge_boxes(corners, np.array([firsts[each[0]] for each in lists]))
    else:
        boxes, groups = corners, np.arange(len(corners))
    members: list[list[tuple[str, ...]]] = [[] for _ in boxes]
    for group, each in zip(groups.tolist(), lists, strict=True):
        members[group].append(each)
    box_of = dict(zip(large[:, 0].tolist(), groups.tolist(), strict=True))

    for kind, count in (("images", 1), ("boxes", len(own)), ("relations", len(predicates))):
        stats.read[kind]["all"] += count
    stats.add("ends of relations that are not among the objects (added)", count=len(dangling))
    stats.add(f"boxes of at most {MIN_AREA_SHARE:.1%} of the image (dropped)", count=len(table) - len(large))
    stats.add("duplicate boxes (merged)", count=len(large) - len(boxes))
    return Merged(
        boxes,
        tuple(_union(member) for member in members),
        np.array([box_of.get(object_id, MISSING_BOX) for object_id in end_ids], np.int64).reshape(-1, 2),
        predicates,
    )


def _union(lists: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Most boxes are not merged and have one name, so they can share its tuple."""
    return lists[0] if len(lists) == len(lists[0]) == 1 else tuple(set(chain.from_iterable(lists)))
