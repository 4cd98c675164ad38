"""COCO detection files with relations, in Maelic's layout (SGG-Benchmark) or RelTR's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.layouts import SPLIT_NAMES
from sgp.data.preprocess.misreading import stop_unless_forced, valid_as_corners
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import Advice, PreprocessStats, ReaderOptions, Source, folder
from sgp.data.readers.coco_layouts import NEEDS, Part, find_files, maelic_parts, names_by_id, reltr_parts
from sgp.data.store import SPLITS, Origin
from sgp.errors import SgpError
from sgp.graph import NO_RELATION, Floats, Graphs, SceneGraph, Vocabulary
from sgp.settings import UserPath

PLACEHOLDERS = ("__background__", NO_RELATION)  # listed by some files, but not classes
ADVICE = Advice(
    boxes="COCO's bbox is x, y, width, height in pixels. For corners, set data.box_format=xyxy; for centres, "
    "data.box_format=cxcywh; for boxes drawn before or after an image's EXIF rotation, data.upright=false or true",
    relations="data.relation_ends=ids or positions says how a relation cites the annotations of its image",
    no_relations=NEEDS,
)
FROM_ZERO = "If predicate 0 is a real class, remove the background from rel_categories"

BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
Ends = Literal["ids", "positions"]


def read(
    options: ReaderOptions,
    *,
    root: UserPath | None,
    upright: bool | None,
    box_format: BoxFormat,
    relation_ends: Ends | None,
    annotations: dict[Literal["train", "val", "test"], UserPath | None],
) -> Source:
    named: dict[str, Path] = {split: path for split in SPLITS if (path := annotations.get(split))}  # type: ignore[call-overload]
    root = folder(root or next((path.parent for path in named.values()), None), "data.root")
    files = {split: path if path.exists() else root / path for split, path in named.items()} or find_files(root)
    stats, images, is_reltr = options.stats, options.images or root, (root / "rel.json").is_file()
    parts = dict(reltr_parts(files, root / "rel.json", stats) if is_reltr else maelic_parts(files))
    ends = relation_ends or ("positions" if is_reltr else "ids")
    if relation_ends is None:
        _check_ends(parts.values(), ends, options)

    vocabulary = Vocabulary.of(_labels(parts.values(), stats), _names(part.predicates for part in parts.values()))
    splits = {
        split: Graphs.of(vocabulary, _graphs(part, vocabulary, box_format, ends, split, stats))
        for split, part in parts.items()
    }
    splits = {split: _located(splits, split, part.path, images, is_reltr=is_reltr) for split, part in parts.items()}
    upright = not is_reltr if upright is None else upright  # RelTR's files hold Visual Genome's boxes
    splits, image_folder = measure(splits, images, stats, upright=upright)
    numbers = np.reshape([box["bbox"] for part in parts.values() for box in part.coco.dataset["annotations"]], (-1, 4))
    may_be_corners = box_format != "xyxy" and valid_as_corners(numbers)
    origin = Origin("coco", root.resolve().name, upright=upright)
    return Source(splits, origin, image_folder, advice=ADVICE, may_be_corners=may_be_corners)


def _names(tables: Iterable[Mapping[str, str]]) -> list[str]:
    """Splits may number their classes differently, so a class is its name."""
    return list(dict.fromkeys(name for table in tables for name in table.values() if name not in PLACEHOLDERS))


def _labels(parts: Iterable[Part], stats: PreprocessStats) -> list[str]:
    """Without the super-category that Roboflow lists first, unless a box has it."""
    tables, used, groups = [], set(), set()
    for part in parts:
        categories = part.coco.dataset["categories"]
        tables.append(names_by_id(categories, part.path))
        used |= {tables[-1].get(key) for key in part.coco.catToImgs}
        parents = {str(category.get("supercategory")) for category in categories}
        groups |= {each["name"] for each in categories if each.get("supercategory") == "none"} & parents
    stats.notes.extend(
        f"{name} is a super-category without boxes, so it is no class." for name in sorted(groups - used)
    )
    return [name for name in _names(tables) if name not in groups - used]


def _positions(part: Part, image_id: str, ends: Ends) -> dict[str, int]:
    """An image's annotations, by what its relations cite."""
    annotations = part.coco.imgToAnns.get(image_id, ())
    return {box["id"] if ends == "ids" else str(position): position for position, box in enumerate(annotations)}


def _check_ends(parts: Iterable[Part], ends: Ends, options: ReaderOptions) -> None:
    """Ids that are read as positions, or the reverse, turn the relations that survive into other triples."""
    other: Ends = "ids" if ends == "positions" else "positions"
    loose, total = {ends: 0, other: 0}, 0
    for part in parts:
        for image_id in part.relations.keys() & part.coco.imgs.keys():
            total += len(rows := part.relations[image_id])
            for reading in loose:
                positions = _positions(part, image_id, reading)
                loose[reading] += sum(s not in positions or o not in positions for s, o, _ in rows)
    if loose[ends] > 10 * loose[other] and loose[ends] > total / 20:
        stop_unless_forced(
            f"{loose[ends]:,} of {total:,} relations cite a box that their image does not have",
            f"They seem to cite annotation {other}, not {ends}: set data.relation_ends={other}",
            options,
        )


def _graphs(
    part: Part, vocabulary: Vocabulary, box_format: BoxFormat, ends: Ends, split: str, stats: PreprocessStats
) -> Iterator[SceneGraph]:
    """Each graph's `file` is its `file_name`, which is yet to be located."""

    def lookup(kind: str, key: str, names: dict[str, str], indices: dict[str, int]) -> int:
        if names.get(key) not in indices:
            raise SgpError(f"{part.path}: image {image_id} uses {kind} {key}, which is not among the listed classes")
        return indices[names[key]]

    coco, label_names = part.coco, names_by_id(part.coco.dataset["categories"], part.path)
    boxes, relations = (
        sum(len(of[key]) for key in of if key not in coco.imgs) for of in (coco.imgToAnns, part.relations)
    )
    stats.add("boxes of an image that is not listed (dropped)", split, boxes)
    cause = "A relation's image must be among the file's `images`, and its ends among the `annotations`"
    stats.lose_relations("relations of an image that is not listed (dropped)", split, relations, cause)
    for image in coco.dataset["images"]:
        image_id, width, height = image["id"], image.get("width"), image.get("height")
        annotations, positions = coco.imgToAnns[image_id], _positions(part, image_id, ends)
        if len(positions) < len(annotations):
            raise SgpError(
                f"{part.path}: two annotations of one image have the same id, so relations to them are unclear"
            )
        cited = part.relations.get(image_id, [])
        real = [row for row in cited if part.predicates.get(row[2]) not in PLACEHOLDERS]
        stats.lose_relations(
            "relations of the background predicate (dropped)", split, len(cited) - len(real), FROM_ZERO
        )
        labels = [lookup("category", box["category_id"], label_names, vocabulary.label_index) for box in annotations]
        predicates = [lookup("predicate", p, part.predicates, vocabulary.predicate_index) for *_, p in real]
        pairs = [[positions.get(end, MISSING_BOX) for end in row[:2]] for row in real]
        yield SceneGraph(
            vocabulary,
            _corners(np.array([box["bbox"] for box in annotations]).reshape(-1, 4), box_format),
            np.array(labels, np.int64),
            np.column_stack([np.reshape(pairs, (-1, 2)), predicates]).astype(np.int64),
            image_id=image_id,
            file=(image.get("file_name") or "").replace("\\", "/"),
            size=(width, height) if width and height else None,
        )


def _corners(boxes: Floats, box_format: BoxFormat) -> Floats:
    if box_format == "xyxy":
        return boxes
    first = boxes[:, :2] - boxes[:, 2:] / 2 if box_format == "cxcywh" else boxes[:, :2]
    return np.hstack([first, first + boxes[:, 2:]])


def _located(splits: Mapping[str, Graphs], split: str, path: Path, images: Path, *, is_reltr: bool) -> Graphs:
    """A split with the place of each file under `images`. `path` is its annotations."""
    names = [name for name, meant in SPLIT_NAMES.items() if meant == split]
    names += [path.stem.removeprefix("instances_")] if path.stem.startswith("instances_") else []
    own = [
        place
        for name in sorted(names, key=lambda name: name != path.parent.name)
        for place in (name, f"{name}/images", f"images/{name}")
    ]
    own = [place for place in own if place == own[0] or (images / place).is_dir()]
    folders = ["images", ".", "VG_100K", "VG_100K_2", *own] if is_reltr else [*own, ".", "images"]
    # If `images` is another split's folder, a file name that both splits use is that split's image.
    owner = SPLIT_NAMES.get(images.resolve().name, split)
    taken = set(splits[owner].files) if owner != split and owner in splits else set()
    files = [
        name and locate(images, [Path(place, name).as_posix() for place in (own if name in taken else folders)])
        for name in splits[split].files
    ]
    return replace(splits[split], files=files)
