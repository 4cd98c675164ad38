"""COCO detection files with relations, in Maelic's layout (SGG-Benchmark) or RelTR's."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pycocotools import mask

from sgp.data.preprocess.collector import GraphCollector
from sgp.data.preprocess.image_sizes import locate, measure
from sgp.data.preprocess.layouts import SPLIT_NAMES
from sgp.data.preprocess.misreading import stop_unless_forced, valid_as_corners
from sgp.data.preprocess.regions import around, around_turned
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import Advice, PreprocessStats, ReaderOptions, Source, folder
from sgp.data.readers.coco_layouts import NEEDS, Part, Region, find_files, maelic_parts, names_by_id, reltr_parts
from sgp.data.readers.vg_reference import VOCABULARY as VG150
from sgp.data.store import SPLITS, Origin
from sgp.errors import SgpError
from sgp.graph import NO_RELATION, Floats, Vocabulary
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
    collector = GraphCollector(vocabulary)
    for split, part in parts.items():
        _collect(collector, part, split, box_format, ends, _locator(parts, split, images, is_reltr=is_reltr), stats)
    upright = not is_reltr if upright is None else upright  # RelTR's files hold Visual Genome's boxes
    splits, found = measure(collector.splits(stats), images, stats, upright=upright)
    numbers = [box["bbox"] for part in parts.values() for box in part.coco.dataset["annotations"]]
    may_be_corners = box_format != "xyxy" and valid_as_corners(np.reshape(numbers, (-1, 4)))
    origin, published = (
        Origin("coco", root.resolve().name, upright=upright),
        set(vocabulary.labels) == set(VG150.labels),
    )
    return Source(splits, origin, found, advice=ADVICE, may_be_corners=may_be_corners, published=published)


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


def _collect(
    collector: GraphCollector,
    part: Part,
    split: str,
    box_format: BoxFormat,
    ends: Ends,
    find: Callable[[str], str],
    stats: PreprocessStats,
) -> None:
    def name(kind: str, key: str, names: dict[str, str]) -> str:
        if names.get(key, NO_RELATION) in PLACEHOLDERS:
            raise SgpError(f"{part.path}: image {image_id} uses {kind} {key}, which is not among the listed classes")
        return names[key]

    coco, labels = part.coco, names_by_id(part.coco.dataset["categories"], part.path)
    boxes, strays = (sum(len(of[key]) for key in of if key not in coco.imgs) for of in (coco.imgToAnns, part.relations))
    stats.add("boxes of an image that is not listed (dropped)", split, boxes)
    cause = "A relation's image must be among the file's `images`, and its ends among the `annotations`"
    stats.lose_relations("relations of an image that is not listed (dropped)", split, strays, cause)
    for image in coco.dataset["images"]:
        image_id, file = image["id"], image.get("file_name") or ""
        annotations, positions = coco.imgToAnns[image_id], _positions(part, image_id, ends)
        if len(positions) < len(annotations):
            raise SgpError(
                f"{part.path}: two annotations of one image have the same id, so their relations are unclear"
            )
        cited = part.relations.get(image_id, [])
        real = [row for row in cited if part.predicates.get(row[2]) not in PLACEHOLDERS]
        stats.lose_relations(
            "relations of the background predicate (dropped)", split, len(cited) - len(real), FROM_ZERO
        )
        entities = [
            (name("category", box["category_id"], labels), corners(box, box_format, split, stats).tolist())
            for box in annotations
        ]
        relations = [
            (positions.get(s, MISSING_BOX), positions.get(o, MISSING_BOX), name("predicate", p, part.predicates))
            for s, o, p in real
        ]
        size = image.get("width"), image.get("height")
        collector.add(split, image_id, entities, relations, file=file and find(file), size=size)


def corners(annotation: Region, box_format: BoxFormat, split: str, stats: PreprocessStats) -> Floats:
    if (outline := annotation.get("outline")) is not None:
        stats.add("polygons and masks without a bbox (each gives the box around it)", split)
        if isinstance(outline, list):
            return around(np.concatenate(outline))
        is_packed = isinstance(outline["counts"], str)
        box, box_format = mask.toBbox(outline if is_packed else mask.frPyObjects(outline, *outline["size"])), "xywh"
    else:
        box = np.array(annotation["bbox"])
    if box_format != "xyxy":
        first = box[:2] - box[2:] / 2 if box_format == "cxcywh" else box[:2]
        box = np.concatenate([first, first + box[2:]])
    degrees = annotation.get("degrees")
    stats.add("rotated boxes (each gives the upright box around it)", split, bool(degrees))
    return around_turned(box, degrees, (box[:2] + box[2:]) / 2) if degrees else box


def _locator(parts: Mapping[str, Part], split: str, images: Path, *, is_reltr: bool) -> Callable[[str], str]:
    """From a split's `file_name` to its place under `images`."""
    path, names = parts[split].path, [name for name, meant in SPLIT_NAMES.items() if meant == split]
    names += [path.stem.removeprefix("instances_")] if path.stem.startswith("instances_") else []
    names.sort(key=lambda name: name != path.parent.name)
    own = [place for name in names for place in (name, f"{name}/images", f"images/{name}")]
    own = [place for place in own if place == own[0] or (images / place).is_dir()]
    folders = ["images", ".", "VG_100K", "VG_100K_2", *own] if is_reltr else [*own, ".", "images"]
    # If `images` is another split's folder, a file name that both splits use is that split's image.
    owner = parts.get(SPLIT_NAMES.get(images.resolve().name, split), parts[split])
    taken = {image.get("file_name") for image in owner.coco.imgs.values() if owner is not parts[split]}

    def find(name: str) -> str:
        places = own if name in taken else folders
        return locate(images, [Path(place, name.replace("\\", "/")).as_posix() for place in places])

    return find
