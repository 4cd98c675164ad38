"""Xu et al.'s VG150 files, split as Neural Motifs and Tang's benchmark do; and other data in their layout."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from typing_extensions import TypedDict

from sgp.data.download import Remote
from sgp.data.preprocess.image_sizes import measure
from sgp.data.preprocess.json_files import ClassName, read_checked
from sgp.data.preprocess.sanitize import loose_relations
from sgp.data.preprocess.source import PreprocessStats, ReaderOptions, Source
from sgp.data.preprocess.splits import annotated, take, with_val
from sgp.data.preprocess.summary import count
from sgp.data.readers import vg_reference as reference
from sgp.data.readers.vg_files import Folder, without_corrupt
from sgp.data.readers.vg_hdf5 import ADVICE, FRAME, BoxFormat, read_columns
from sgp.data.store import Origin
from sgp.errors import SgpError
from sgp.graph import Floats, Graphs, Vocabulary
from sgp.settings import UserPath

SPLIT_CODES = {"train": 0, "val": 1, "test": 2}  # the released file has no val

Val = Literal["first", "random"]


class Dictionary(TypedDict):
    label_to_idx: dict[ClassName, int]
    predicate_to_idx: dict[ClassName, int]


def read(
    options: ReaderOptions,
    *,
    root: UserPath | None,
    download: bool | None,
    val: Val,
    box_format: BoxFormat,
    split_array: str | None,
    files: dict[str, Remote],
) -> Source:
    folder, stats = Folder.open(options, root, download, files), options.stats
    path = folder.require("graphs", "the boxes and relations")
    vocabulary = _vocabulary(folder.require("dictionary", "the class names"))
    columns = read_columns(path, vocabulary, box_format, split_array, options)
    rows = replace(_image_list(folder, vocabulary, len(columns.split), path), **columns.graphs)
    unused = np.isin(columns.split, list(SPLIT_CODES.values()), invert=True)
    stats.add("rows in no split (dropped)", count=unused.sum())

    members = {name: columns.split == code for name, code in SPLIT_CODES.items()}
    whole = count({name: take(rows, np.flatnonzero(member)) for name, member in members.items() if member.any()})
    stats.read.update((kind, Counter(counts)) for kind, counts in whole.items())
    splits = split_rows(rows, members, val, options)
    splits, images = measure(folder.limited(splits), folder.images, stats, upright=False)
    units = "pixels"
    if box_format == "cxcywh_1024":
        splits = {name: replace(graphs, boxes=_to_pixels(graphs)) for name, graphs in splits.items()}
        for name, graphs in splits.items():
            if unsized := np.count_nonzero(graphs.sizes[:, 0] == 0):
                stats.add(f"images of unknown size (boxes stay on the {FRAME} scale)", name, unsized)
                units = f"pixels; where an image's size is unknown, its longer side counts as {FRAME}"

    test_ids = [rows.image_ids[row] for row in np.flatnonzero(members["test"]).tolist()]
    comparable = not options.limit and _is_released(splits, test_ids, stats) and box_format == "cxcywh_1024"
    origin = Origin("vg150", "VG150" if comparable else "VG150-like", box_units=units, comparable=comparable)
    return Source(splits, origin, images, folder.captions, ADVICE, columns.may_be_corners, published=True)


def split_rows(rows: Graphs, members: dict[str, np.ndarray], val: Val, options: ReaderOptions) -> dict[str, Graphs]:
    """Each split's images that have a relation, with a val split. `members` are masks over `rows`."""
    related = annotated(rows)
    for name, member in members.items():
        options.stats.add("images without a relation (dropped)", name, np.count_nonzero(member & ~related))
    splits = {name: take(rows, np.flatnonzero(member & related)) for name, member in members.items()}
    if options.test and not splits["test"]:  # both are dealt later
        return splits
    return with_val(splits, options.stats, options.seed if val == "random" else None)


def _vocabulary(path: Path) -> Vocabulary:
    def in_order(ids: dict[str, int]) -> list[str]:
        names = sorted((name for name in ids if ids[name]), key=ids.__getitem__)  # 0 is the background, if listed
        if [ids[name] for name in names] != list(range(1, len(names) + 1)):
            raise SgpError(f"{path}: the ids do not run from 1 without a gap")
        return names

    dictionary = read_checked(Dictionary, path)
    return Vocabulary.of(in_order(dictionary["label_to_idx"]), in_order(dictionary["predicate_to_idx"]))


def _image_list(folder: Folder, vocabulary: Vocabulary, rows: int, path: Path) -> Graphs:
    """The image of each row. Visual Genome's own file has no rows for its four corrupt images; other files do."""
    stats = folder.options.stats
    if not folder.find("image_data") and vocabulary != reference.VOCABULARY:
        stats.notes.append("There is no image_data.json to name each row's image, so the ids are row numbers, from 0.")
        return replace(folder.image_list({str(row): {} for row in range(rows)}, vocabulary), files=[""] * rows)
    listed = folder.image_records()
    if len(listed) != rows:
        listed = without_corrupt(listed, stats)
    if len(listed) != rows:
        raise SgpError(
            f"{path} has {rows:,} rows, but image_data.json lists {len(listed):,} images besides the corrupt "
            "ones. They are matched by position, so both must come from the same release"
        )
    return folder.image_list(listed, vocabulary)


def _to_pixels(graphs: Graphs) -> Floats:
    longer_side = graphs.sizes.max(1)
    return graphs.boxes * np.repeat(np.where(longer_side, longer_side / FRAME, 1), graphs.box_counts)[:, None]


def _is_released(splits: dict[str, Graphs], test_ids: Sequence[str], stats: PreprocessStats) -> bool:
    """Whether the test split is the benchmark's. `test_ids` include the images without a relation."""
    if splits["test"].vocabulary != reference.VOCABULARY:
        stats.notes.append("Not comparable with published VG150 results: other classes.")
        return False

    def mismatches(*names: str) -> list[str]:
        found = np.sum([(len(g), len(g.boxes), len(g.relations)) for g in map(splits.__getitem__, names)], axis=0)
        counts = zip(reference.Counts._fields, found, np.sum([reference.COUNTS[n] for n in names], axis=0), strict=True)
        return [f"{have:,} {names[0]} {kind} (not {want:,})" for kind, have, want in counts if have != want]

    if differences := mismatches("train", "val"):
        stats.notes.append(f"Train and val together are not the released ones: {', '.join(differences)}.")
    faults = mismatches("test")
    if reference.ids_digest(test_ids) != reference.TEST_IDS_DIGEST:
        faults.append("other test image ids")
    if loose_relations(splits["test"]).any():
        faults.append("relations to missing boxes")
    if faults:
        stats.notes.append(f"Not comparable with published VG150 results: {', '.join(faults)}.")
    else:
        stats.notes.append("The test split has the released counts and image ids: comparable with published results.")
    return not faults
