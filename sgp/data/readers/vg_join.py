"""Streaming objects.json and relationships.json, and joining them by image id.

Only numbers stay in memory: every list of names is held once, and shared.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import compress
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


Names = tuple[str, ...]
Speller = Callable[..., Names]
Table = tuple[Floats, tuple[Names, ...]]  # [N, 5] id, x, y, width and height; and [N] names


def speller(aliases: Mapping[str, str], *, visual_genome: bool) -> Speller:
    """From raw names to their normalised and aliased form."""

    @cache
    def spell(*raw: str) -> Names:
        names = map(normalize_name, raw) if visual_genome else [normalize_class(raw[0].replace("\0", ""))]
        return tuple(aliases.get(name, name) for name in names)

    return spell


@dataclass(frozen=True)
class Merged:
    """One image after merging, before the vocabulary is known.

    The garbage collector stops visiting tuples of strings. With lists, its passes grow with every image read.
    """

    boxes: Floats  # [N, 4]
    names: tuple[Names, ...]  # [N]
    ends: Ints  # [T, 2] boxes, or MISSING_BOX
    predicates: tuple[str, ...]  # [T]


def merged_images(
    listed: Graphs, objects: Path, relationships: Path, spellers: list[Speller], stats: PreprocessStats, clean: bool
) -> Iterator[tuple[str, Merged]]:
    """`spellers` are those of labels and of predicates. `clean` applies Visual Genome's rules for boxes."""
    names, predicates = spellers
    areas = dict(zip(listed.image_ids, listed.sizes.prod(1).tolist(), strict=True))
    relations = {}
    for image_id, record in records(RelationshipsRecord, relationships, stats):
        rows = record["relationships"]
        ends = _table([end for row in rows for end in (row["subject"], row["object"])], names)
        relations[image_id] = ends, tuple(predicates(row["predicate"])[0] for row in rows)
    strays = relations.keys() - areas.keys()

    def merge(image_id: str, own: list[Object]) -> tuple[str, Merged]:
        ends, words = relations.pop(image_id, (_table([], names), ()))
        return image_id, _merge(image_id, _table(own, names), ends, words, areas.pop(image_id), stats, clean)

    for image_id, listing in records(ObjectsRecord, objects, stats):
        if image_id in areas:
            yield merge(image_id, listing["objects"])
        else:
            strays.add(image_id)
    if not clean:  # a cut of Visual Genome may list only the images that are wanted
        unlisted = sum(len(relations[image_id][1]) for image_id in strays & relations.keys())
        cause = f"The image ids in {relationships.name} must be those in image_data.json"
        stats.lose_relations("relations of an image that is not listed (dropped)", "all", unlisted, cause)
    stats.add("annotated images that are corrupt or not in image_data.json (dropped)", count=len(strays))
    stats.add(f"images that {objects.name} does not list", count=len(areas))
    yield from (merge(image_id, []) for image_id in list(areas))


def _table(objects: list[Object], spell: Speller) -> Table:
    numbers = np.array([(o["object_id"], o["x"], o["y"], o["w"], o["h"]) for o in objects], float).reshape(-1, 5)
    return numbers, tuple(spell(*(o.get("names") or [o.get("name") or ""])) for o in objects)


def _merge(
    image_id: str, own: Table, ends: Table, words: Names, area: int, stats: PreprocessStats, clean: bool
) -> Merged:
    known, end_ids = set(own[0][:, 0].tolist()), ends[0][:, 0].tolist()
    dangling = [row for row, object_id in enumerate(end_ids) if object_id not in known]
    if not clean:  # nothing is merged, so each is added once
        dangling = list({end_ids[row]: row for row in dangling}.values())
    table, names = np.vstack([own[0], ends[0][dangling]]), [*own[1], *(ends[1][row] for row in dangling)]
    is_large = ((table[:, 3] > 0) & (table[:, 3] * table[:, 4] > MIN_AREA_SHARE * area)) | (not clean)
    large, names = table[is_large], list(compress(names, is_large.tolist()))
    refuse_crowded(image_id, len(large), MAX_RAW_BOXES)

    groups: Ints = np.arange(len(large))
    boxes = np.hstack([large[:, 1:3], large[:, 1:3] + large[:, 3:]])
    if clean:
        firsts = {each[0]: number for number, each in enumerate(names)}
        boxes, groups = merge_boxes(boxes, np.array([firsts[each[0]] for each in names]))
    merged: list[Names] = [()] * len(boxes)
    for group, each in zip(groups.tolist(), names, strict=True):  # most boxes share the tuple of their one name
        merged[group] = tuple({*merged[group], *each}) if merged[group] or len(each) > 1 else each
    box_of = dict(zip(large[:, 0].tolist(), groups.tolist(), strict=True))

    for kind, count in (("images", 1), ("boxes", len(own[0])), ("relations", len(words))):
        stats.read[kind]["all"] += count
    stats.add("ends of relations that are not among the objects (added)", count=len(dangling))
    stats.add(f"boxes of at most {MIN_AREA_SHARE:.1%} of the image (dropped)", count=len(table) - len(large))
    stats.add("duplicate boxes (merged)", count=len(large) - len(boxes))
    pairs = np.array([box_of.get(object_id, MISSING_BOX) for object_id in end_ids], np.int64).reshape(-1, 2)
    return Merged(boxes, tuple(merged), pairs, words)
