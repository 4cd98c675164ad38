"""A VG150-like data set, rebuilt from Visual Genome's official JSON (v1.2 or v1.4) by Xu et al.'s steps.

The files are streamed and joined by image id. Only numbers stay in memory: every name is held once, and cited by index.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NotRequired

import numpy as np
from pydantic import PositiveInt
from typing_extensions import TypedDict

from sgp.data.download import Remote, fetch
from sgp.data.preprocess.image_sizes import measure
from sgp.data.preprocess.json_files import Coordinate
from sgp.data.preprocess.sanitize import MISSING_BOX, refuse_crowded
from sgp.data.preprocess.source import PreprocessStats, ReaderOptions, Source, folder
from sgp.data.readers import vg_reference as reference
from sgp.data.readers.vg150 import Val, keep_related, with_val
from sgp.data.readers.vg_files import HOME, NAMES, Folder, Record, records
from sgp.data.readers.vg_steps import MIN_AREA_SHARE, merge_boxes, normalize_name, parse_aliases
from sgp.data.store import Origin
from sgp.errors import SgpError, first_few
from sgp.graph import UNKNOWN, Floats, Graphs, Ints, SceneGraph, Vocabulary

MAX_RAW_BOXES = 4_000  # in one image, before merging
ALIAS_KEYS = ("object_aliases", "predicate_aliases")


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
    """Numbers each list of raw names, and knows its tidied and aliased form."""

    def __init__(self, aliases: Mapping[str, str]) -> None:
        self.aliases = aliases
        self.lists: list[tuple[str, ...]] = []
        self._numbers: dict[tuple[str, ...], int] = {}

    def number(self, *raw: str) -> int:
        if raw not in self._numbers:
            self._numbers[raw] = len(self.lists)
            self.lists.append(tuple(self.aliases.get(name, name) for name in map(normalize_name, raw)))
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


def read(
    options: ReaderOptions,
    *,
    root: Path | None,
    download: bool | None,
    aliases: Path | None,
    labels: PositiveInt | None,
    predicates: PositiveInt | None,
    val: Val,
    files: dict[str, Remote],
) -> Source:
    stats = options.stats
    source = Folder.open(options, root, download, {key: files[key] for key in files if key not in ALIAS_KEYS})
    paths = source.require("objects", "the boxes"), source.require("relationships", "the relations")
    measured, images = measure({"all": source.image_list(reference.VOCABULARY)}, source.images, stats, upright=False)
    listed = measured["all"]
    if unsized := [listed.image_ids[row] for row in np.flatnonzero(listed.sizes[:, 0] == 0).tolist()]:
        raise SgpError(
            f"{len(unsized):,} images have neither a picture nor a size in image_data.json, and the rule for "
            f"small boxes needs the image sizes: {first_few(unsized)}"
        )
    places = [folder(aliases, "data.aliases")] if aliases else [source.root, HOME]
    tables = [
        _aliases(NAMES[key][0], places, files[key] if download is not False else None, stats) for key in ALIAS_KEYS
    ]
    merged = dict(_merged_images(listed, *paths, Names(tables[0]), Names(tables[1]), stats))

    label_counts = Counter(name for image in merged.values() for names in image.names for name in names)
    predicate_counts = Counter(name for image in merged.values() for name in image.predicates)
    vocabulary = Vocabulary.of(
        _most_frequent(label_counts, labels) if labels else reference.VOCABULARY.labels,
        _most_frequent(predicate_counts, predicates) if predicates else reference.VOCABULARY.predicates[1:],
    )
    by_frequency = {name: rank for rank, name in enumerate(sorted(vocabulary.labels, key=lambda n: -label_counts[n]))}
    graphs = (_labelled(merged.pop(image_id), vocabulary, by_frequency, stats) for image_id in listed.image_ids)
    rows = replace(Graphs.of(vocabulary, graphs), image_ids=listed.image_ids, files=listed.files, sizes=listed.sizes)

    in_train = np.arange(len(rows)) < int(reference.TRAIN_SHARE * len(rows))
    splits = with_val(keep_related(rows, {"train": in_train, "test": ~in_train}, stats), val, options)
    stats.notes.append("Rebuilt from the raw files, so not comparable with published VG150 results.")
    return Source(splits, Origin("vg_raw", "VG150-like"), images, source.captions)


def _aliases(name: str, places: Sequence[Path], remote: Remote | None, stats: PreprocessStats) -> dict[str, str]:
    """From the first of `places` that has the file. A download goes into the last."""
    path = next((place / name for place in places if (place / name).is_file()), places[-1] / name)
    try:
        fetch({name: remote} if remote else {}, path.parent)
    except SgpError as error:
        raise SgpError(f"{error}. data.download=false goes on without aliases") from error
    if not path.is_file():
        stats.notes.append(f"There is no {name}, so those aliases were not applied.")
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise SgpError(f"{path} is not UTF-8 text: {error}") from error
    if not text.strip():
        stats.notes.append(f"{path} is empty, so those aliases were not applied.")
    return parse_aliases(text.splitlines())


def _merged_images(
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
    table = np.vstack([own, ends[dangling]])
    large = table[(table[:, 4] > 0) & (table[:, 4] * table[:, 5] > MIN_AREA_SHARE * area)]
    refuse_crowded(image_id, len(large), MAX_RAW_BOXES)

    lists = [names.lists[number] for number in large[:, 1].astype(int).tolist()]
    corners = np.hstack([large[:, 2:4], large[:, 2:4] + large[:, 4:]])
    firsts = {each[0]: number for number, each in enumerate(lists)}
    boxes, groups = merge_boxes(corners, np.array([firsts[each[0]] for each in lists]))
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


def _most_frequent(counts: Counter[str], number: int) -> list[str]:
    """In alphabetical order, which also settles ties."""
    return sorted(sorted((name for name in counts if name.strip()), key=lambda name: (-counts[name], name))[:number])


def _labelled(image: Merged, vocabulary: Vocabulary, ranks: Mapping[str, int], stats: PreprocessStats) -> SceneGraph:
    """Give each box the most frequent of its names, and drop what the vocabulary cannot say."""
    best = (min((name for name in names if name in ranks), key=ranks.__getitem__, default="") for names in image.names)
    labels = np.array([vocabulary.label_index.get(name, UNKNOWN) for name in best], np.int64)
    kept = labels != UNKNOWN
    ends = np.append(np.where(kept, kept.cumsum() - 1, MISSING_BOX), MISSING_BOX)[image.ends]
    predicates = np.array([vocabulary.predicate_index.get(name, 0) for name in image.predicates], np.int64)
    attached = (ends != MISSING_BOX).all(1)
    named = attached & (predicates > 0)
    good = named & (ends[:, 0] != ends[:, 1])
    stats.add("boxes with no name in the vocabulary (dropped)", count=len(kept) - kept.sum())
    stats.add("relations to a dropped box (dropped)", count=len(ends) - attached.sum())
    stats.add("relations whose predicate is not in the vocabulary (dropped)", count=attached.sum() - named.sum())
    stats.add("relations whose ends are one box after merging (dropped)", count=named.sum() - good.sum())
    return SceneGraph(vocabulary, image.boxes[kept], labels[kept], np.column_stack([ends, predicates])[good])
