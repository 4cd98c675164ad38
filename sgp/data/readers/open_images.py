"""Open Images' visual relationships (Kuznetsova et al., 2020), from the CSV files of V4 to V7 and the challenges."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from sgp.data.preprocess.collector import Entity, GraphCollector, Scene, from_triples
from sgp.data.preprocess.image_sizes import fractions_to_pixels, measure, named_by_id
from sgp.data.preprocess.json_files import ClassName, checked
from sgp.data.preprocess.layouts import split_files, visible
from sgp.data.preprocess.misreading import stop_unless_forced
from sgp.data.preprocess.source import Advice, PreprocessStats, ReaderOptions, Source
from sgp.data.store import Origin
from sgp.errors import SgpError, first_few
from sgp.progress import tqdm
from sgp.settings import UserPath

ATTRIBUTE = "is"  # the predicate of a row that gives one box an attribute
ADVICE = Advice(
    boxes="Open Images' columns are XMin, XMax, YMin, YMax, as fractions of the image's size",
    no_relations=f"rows whose RelationshipLabel is `{ATTRIBUTE}` are attributes, and are left out",
)
ENDS = [(f"LabelName{n}", (f"XMin{n}", f"YMin{n}", f"XMax{n}", f"YMax{n}")) for n in (1, 2)]
COLUMNS = ("ImageID", "RelationshipLabel", *(name for label, box in ENDS for name in (label, *box)))

Fraction = Annotated[float, Field(ge=-1, le=2)]  # generous: what is outside the image is clipped
Row = TypedDict("Row", {name: Fraction if name[0] in "XY" else ClassName for name in COLUMNS})  # type: ignore[misc]


def read(options: ReaderOptions, *, root: UserPath | None) -> Source:
    root, files = split_files(root, "*vrd.csv", "file such as oidv6-train-annotations-vrd.csv", named=True)
    stats, images, collector = options.stats, options.images or root, GraphCollector()
    scenes = {split: _scenes(path, split, stats) for split, path in files.items()}
    names = _names(root, {code for each in scenes.values() for ends, _ in each.values() for code, _ in ends}, options)
    for split, each in scenes.items():
        for image_id, (entities, relations) in each.items():
            collector.add(split, image_id, [(names[code], box) for code, box in entities], relations)
    splits, found = measure(named_by_id(collector.splits(stats), images), images, stats, upright=False)
    splits, units = fractions_to_pixels(splits, stats)
    return Source(splits, Origin("open_images", "Open Images", box_units=units), found, advice=ADVICE, published=True)


def _scenes(path: Path, split: str, stats: PreprocessStats) -> dict[str, Scene]:
    """By image id. An image's rows need not be together."""
    triples: defaultdict[str, list[tuple[Entity, Entity, str]]] = defaultdict(list)
    lines = _lines(path)
    spellings = {name.lower(): name for name in COLUMNS} | {"relationlabel": "RelationshipLabel"}
    header = [spellings.get(name.strip().lower(), name) for name in next(lines, (0, []))[1]]
    if unclear := [name for name in COLUMNS if header.count(name) != 1]:
        raise SgpError(f"{path} must begin with a header that has each of these once: {first_few(unclear, 12)}")
    predicate = header.index("RelationshipLabel")
    for number, cells in lines:
        if len(cells) != len(header):
            raise SgpError(f"{path}, line {number} has {len(cells)} values, but the header has {len(header)}")
        if cells[predicate].strip().lower() == ATTRIBUTE:
            stats.add(f"attribute rows, whose predicate is `{ATTRIBUTE}` (dropped)", split)
            continue
        row: Any = checked(Row, dict(zip(header, cells, strict=True)), f"{path}, line {number}: ")
        subject, object_ = ((row[label], tuple(row[name] for name in box)) for label, box in ENDS)
        triples[row["ImageID"]].append((subject, object_, row["RelationshipLabel"]))
    return {image_id: from_triples(rows) for image_id, rows in triples.items()}


def _names(root: Path, codes: set[str], options: ReaderOptions) -> dict[str, str]:
    """Each code's name, from the files that have `class` in theirs. Codes that share a name stay apart."""
    paths, names = visible(root, "*class*.csv"), {}
    for path in paths:
        for number, (code, *rest) in _lines(path):
            if code.strip() in codes and rest:
                names[code.strip()] = checked(ClassName, rest[0], f"{path}, line {number}: the name")
    unnamed = sorted(codes - names.keys())
    if unnamed and paths:
        fault = f"{len(unnamed):,} labels have no name in {first_few(paths)} ({first_few(unnamed)})"
        stop_unless_forced(fault, "Each line there is a code and its name", options)
    elif unnamed:
        options.stats.notes.append(f"{root} has no *class*.csv to name the labels, so they keep their codes.")
    uses = Counter(names.values())
    distinct = {code: name if uses[name] == 1 else f"{name} ({code})" for code, name in names.items()}
    return {code: distinct.get(code, code) for code in codes}


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is not empty."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            delimiter = max(",;\t", key=file.readline().count)  # a spreadsheet may have saved it
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for cells in tqdm(reader, path.name, delay=2, leave=False, unit=" rows", unit_scale=True):
                if "".join(cells).strip():
                    yield reader.line_num, cells
        except (UnicodeError, csv.Error) as error:
            raise SgpError(f"{path} is not CSV in UTF-8: {error}") from error
