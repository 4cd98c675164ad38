"""Label Studio's JSON exports and target storage: which annotation each image has, and its graph."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NamedTuple, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from sgp.data.preprocess.collector import GraphCollector
from sgp.data.preprocess.image_sizes import fractions_to_pixels, measure
from sgp.data.preprocess.json_files import ClassName, checked
from sgp.data.preprocess.layouts import split_files, split_in_name, visible
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import Advice, PreprocessStats, ReaderOptions, Source
from sgp.data.readers.label_studio_images import find_images, image_addresses
from sgp.data.readers.label_studio_results import Arrow, Region, arrows, class_tag, is_drawn, regions
from sgp.data.store import Origin
from sgp.errors import SgpError, first_few
from sgp.files import read_json
from sgp.settings import UserPath

ADVICE = Advice(
    boxes="Label Studio's x, y, width and height are percentages of the image's size, not pixels",
    relations="A relation must join two labelled rectangles, polygons, ellipses or brush regions of one image",
    no_relations="add <Relations> to the labelling setup, join labelled regions with arrows, and submit the tasks",
)
UNLABELLED = "Label each relation in Label Studio's Relations panel, or name their predicate with data.predicate=NAME"
ONLY_PREDICATE = "related to"  # of a project that labels none of its arrows

Root = Annotated[Annotated[list[UserPath], Field(min_length=1)] | UserPath | None, Field(union_mode="left_to_right")]


class Annotation(TypedDict):
    result: list[dict[str, Any]]
    was_cancelled: NotRequired[bool | None]
    ground_truth: NotRequired[bool | None]
    updated_at: NotRequired[str | None]
    parent_prediction: NotRequired[Any]


class Task(TypedDict):
    data: dict[str, Any]
    annotations: NotRequired[list[Annotation] | None]


class Page(NamedTuple):
    """What one annotation says of one of its task's images."""

    split: str
    address: str
    rank: tuple[bool, str]  # of an image's annotations, the highest is kept
    is_drafted: bool
    regions: list[Region]
    arrows: list[Arrow]


def read(options: ReaderOptions, *, root: Root, predicate: ClassName | None = None) -> Source:
    projects, stats, collector = _projects(root), options.stats, GraphCollector()
    home, pages = projects[0][0].parent, [page for paths in projects for page in _pages(paths, stats)]
    images = options.images or home
    files = find_images({page.address for page in pages}, images)
    chosen = {(page.split, files[page.address]): page for page in pages}  # in the exports' order
    chosen |= {(page.split, files[page.address]): page for page in sorted(pages, key=lambda page: page.rank)}
    for split, count in (Counter(page.split for page in pages) - Counter(split for split, _ in chosen)).items():
        stats.add("further annotations of an image (the ground truth or the latest is kept)", split, count)
    if not predicate and not any(arrow.labels for page in chosen.values() for arrow in page.arrows):
        predicate = ONLY_PREDICATE

    stems = Counter(PurePosixPath(file).stem for file in set(files.values()))
    for (split, file), page in chosen.items():
        boxed = {region.id: (region.labels[0], region.box) for region in page.regions if region.labels and region.box}
        for region in page.regions:
            stats.add("regions without a label or an area (dropped)", split, region.id not in boxed)
            stats.add(f"{region.shape}s (each gives the box around it)", split, bool(region.shape and region.box))
            stats.add("boxes with several labels (the first is kept)", split, len(region.labels) > 1)
        positions, relations = {region_id: position for position, region_id in enumerate(boxed)}, []
        for ends, labels in page.arrows:
            if not labels and predicate:
                stats.add(f"relations without a label (named {predicate!r}; data.predicate=NAME sets that)", split)
                labels = [predicate]
            stats.lose_relations("relations without a label (dropped)", split, not labels, UNLABELLED)
            pairs = [(positions.get(s, MISSING_BOX), positions.get(o, MISSING_BOX)) for s, o in ends]
            relations += [(*pair, name) for name in labels for pair in pairs]
        size, stem = next((region.size for region in page.regions if region.size), None), PurePosixPath(file).stem
        collector.add(split, stem if stems[stem] == 1 else file, list(boxed.values()), relations, file=file, size=size)
    splits, found = measure(collector.splits(stats), images, stats, upright=True)  # a browser applies EXIF rotation
    splits, units = fractions_to_pixels(splits, stats)
    title = (root if isinstance(root, Path) else home).resolve().name
    origin = Origin("label_studio", title, box_units=units, upright=True)
    drafted = {file for (_, file), page in chosen.items() if page.is_drafted}
    return Source(splits, origin, found, advice=ADVICE, drafted=drafted)


def _projects(root: Path | list[Path] | None) -> list[list[Path]]:
    """The files of each project: its export, or those of its target storage, which are named by number."""
    if isinstance(root, list):
        if absent := [path for path in root if not path.is_file()]:
            raise SgpError(f"data.root lists {first_few(absent)}, which is not a file")
        return [[path] for path in root]
    numbered = [path for path in visible(root, "[0-9]*") if path.is_file()] if root else []
    if synced := [path for path in numbered if path.name.removesuffix(".json").isdigit()]:
        return [synced]
    return [[path] for path in split_files(root, "*.json", "JSON export of Label Studio")[1].values()]


def _tasks(path: Path) -> Iterator[tuple[str, Task]]:
    """Each task, after its place in the file."""
    content = read_json(path)
    if isinstance(content, dict) and isinstance(content.get("task"), dict):  # target storage
        content = content["task"] | {"annotations": [content]}
    for number, record in enumerate(content if isinstance(content, list) else [content]):
        if isinstance(record, dict) and "data" not in record:
            raise SgpError(f"{path}[{number}] has no 'data'. Export as JSON: JSON-MIN, CSV and COCO lose the relations")
        yield f"{path}[{number}]", checked(Task, record, f"{path}[{number}]")


def _pages(paths: list[Path], stats: PreprocessStats) -> Iterator[Page]:
    split, submitted = split_in_name(paths[0].name) or "train", []
    for where, task in (each for path in paths for each in _tasks(path)):
        own = [(n, each) for n, each in enumerate(task.get("annotations") or ()) if not each.get("was_cancelled")]
        stats.add("tasks that were skipped or not annotated (dropped)", split, not own)
        submitted += [(where, task["data"], n, annotation) for n, annotation in own]
    if not submitted:
        raise SgpError(f"{paths[0]} has no submitted annotation. Predictions and drafts count once they are submitted")

    results = [result for *_, annotation in submitted for result in annotation["result"]]
    image_tags = sorted({str(result.get("to_name")) for result in results if is_drawn(result)})
    tag = class_tag(results, paths[0])
    for where, data, n, annotation in submitted:
        place = f"{where}['annotations'][{n}]['result']"
        rank = bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""
        origins = str([result.get("origin") for result in annotation["result"]])
        is_drafted = bool(annotation.get("parent_prediction")) or "prediction" in origins
        addresses = image_addresses(data, image_tags, where)
        pages = {address: Page(split, address, rank, is_drafted, [], []) for address in addresses.values()}
        page_of = {}
        for region in regions(annotation["result"], place, tag):
            if region.image not in addresses:
                raise SgpError(f"{place}: region {region.id} is on page {region.image[1]}, which its task lacks")
            page_of[region.id] = pages[addresses[region.image]]
            page_of[region.id].regions.append(region)
        for arrow in arrows(annotation["result"], place):
            page_of.get(arrow.ends[0][0], next(iter(pages.values()))).arrows.append(arrow)
        yield from pages.values()
