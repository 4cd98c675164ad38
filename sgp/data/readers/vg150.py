"""Xu et al.'s released VG150 files, decoded and split as Neural Motifs and Tang's benchmark do."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import h5py
import numpy as np
from typing_extensions import TypedDict

from sgp.data.download import Remote
from sgp.data.preprocess.image_sizes import measure
from sgp.data.preprocess.json_files import ClassName, read_checked
from sgp.data.preprocess.sanitize import loose_relations
from sgp.data.preprocess.source import PreprocessStats, ReaderOptions, Source
from sgp.data.preprocess.splits import cut_val, run_rows, take
from sgp.data.preprocess.summary import count
from sgp.data.readers import vg_reference as reference
from sgp.data.readers.vg_files import Folder
from sgp.data.store import Origin
from sgp.errors import SgpError
from sgp.graph import Floats, Graphs, Ints, Vocabulary, starts

FRAME = 1024  # the longer side of every image, in the file's boxes
SPLIT_CODES = {"train": 0, "test": 2}

Val = Literal["first", "random"]


class Dictionary(TypedDict):
    label_to_idx: dict[ClassName, int]
    predicate_to_idx: dict[ClassName, int]


def read(
    options: ReaderOptions, *, root: Path | None, download: bool | None, val: Val, files: dict[str, Remote]
) -> Source:
    folder, stats = Folder.open(options, root, download, files), options.stats
    path = folder.require("graphs", "the boxes and relations")
    vocabulary = _vocabulary(folder.require("dictionary", "the class names"))
    rows, codes = _rows(path, folder.image_list(vocabulary))
    stats.add("rows in neither train nor test (dropped)", count=np.isin(codes, (0, 2), invert=True).sum())

    members = {name: codes == code for name, code in SPLIT_CODES.items()}
    whole = count({name: take(rows, np.flatnonzero(member)) for name, member in members.items() if member.any()})
    stats.read.update((kind, Counter(counts)) for kind, counts in whole.items())
    splits = keep_related(rows, members, stats)
    splits, images = measure(splits, folder.images, stats, upright=False)
    splits = {name: replace(graphs, boxes=_to_pixels(graphs)) for name, graphs in splits.items()}
    test_ids = [rows.image_ids[row] for row in np.flatnonzero(members["test"]).tolist()]
    comparable = _is_released(splits, test_ids, stats)

    units = "pixels"
    for name, graphs in splits.items():
        if unsized := np.count_nonzero(graphs.sizes[:, 0] == 0):
            stats.add(f"images of unknown size (boxes stay on the {FRAME} scale)", name, unsized)
            units = f"pixels; where an image's size is unknown, its longer side counts as {FRAME}"
    origin = Origin("vg150", "VG150" if comparable else "VG150-like", box_units=units, comparable=comparable)
    return Source(with_val(splits, val, options), origin, images, folder.captions)


def keep_related(rows: Graphs, members: dict[str, np.ndarray], stats: PreprocessStats) -> dict[str, Graphs]:
    """Each split's images that have a relation. `members` are masks over `rows`."""
    related = rows.relation_counts > 0
    for name, member in members.items():
        stats.add("images without a relation (dropped)", name, np.count_nonzero(member & ~related))
    return {name: take(rows, np.flatnonzero(member & related)) for name, member in members.items()}


def with_val(splits: dict[str, Graphs], val: Val, options: ReaderOptions) -> dict[str, Graphs]:
    if len(splits["train"]) < 2:
        return splits
    return splits | cut_val(splits["train"], options.stats, options.seed if val == "random" else None)


def _vocabulary(path: Path) -> Vocabulary:
    def in_order(ids: dict[str, int]) -> list[str]:
        names = sorted((name for name in ids if ids[name]), key=ids.__getitem__)  # 0 is the background, if listed
        if [ids[name] for name in names] != list(range(1, len(names) + 1)):
            raise SgpError(f"{path}: the ids do not run from 1 without a gap")
        return names

    dictionary = read_checked(Dictionary, path)
    return Vocabulary.of(in_order(dictionary["label_to_idx"]), in_order(dictionary["predicate_to_idx"]))


def _rows(path: Path, listed: Graphs) -> tuple[Graphs, Ints]:
    """Every row of the file as a graph in the 1024 frame, and its [G] split code. Row g is image g of `listed`."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            codes = file["split"][()]
            (first_box, box_counts), (first_relation, relation_counts) = _runs(file, "box"), _runs(file, "rel")
            box_rows, relation_rows = run_rows(first_box, box_counts), run_rows(first_relation, relation_counts)
            boxes, labels = file[f"boxes_{FRAME}"][()][box_rows], file["labels"][()].ravel()[box_rows] - 1
            ends = file["relationships"][()][relation_rows] - np.repeat(first_box, relation_counts)[:, None]
            predicates = file["predicates"][()].ravel()[relation_rows]
    except (OSError, KeyError, IndexError, ValueError) as error:
        raise SgpError(f"{path} is not a whole file in Xu et al.'s layout: {error}") from error
    if len(codes) != len(listed):
        raise SgpError(
            f"{path} has {len(codes):,} rows, but image_data.json lists {len(listed):,} images besides the corrupt "
            "ones. They are matched by position, so both must come from the same release"
        )
    vocabulary = listed.vocabulary
    if not (
        np.isin(labels, range(len(vocabulary.labels))).all()
        and np.isin(predicates, range(1, len(vocabulary.predicates))).all()
    ):
        raise SgpError(f"{path} uses class ids that its dictionary does not have")
    corners = np.trunc(boxes[:, :2] - boxes[:, 2:] / 2)  # from centre and size; the references do this in integers
    graphs = replace(
        listed,
        box_starts=starts(box_counts),
        boxes=np.hstack([corners, corners + boxes[:, 2:]]),
        labels=labels,
        relation_starts=starts(relation_counts),
        relations=np.column_stack([ends, predicates]),
    )
    return graphs, codes


def _runs(file: h5py.File, kind: str) -> tuple[Ints, Ints]:
    """[G] first rows and [G] lengths. The file's ranges are inclusive, and any negative number marks an empty one."""
    first, last = (file[f"img_to_{end}_{kind}"][()].astype(np.int64) for end in ("first", "last"))
    return first, np.where(first < 0, 0, last - first + 1)


def _to_pixels(graphs: Graphs) -> Floats:
    longer_side = graphs.sizes.max(1)
    return graphs.boxes * np.repeat(np.where(longer_side, longer_side / FRAME, 1), graphs.box_counts)[:, None]


def _is_released(splits: dict[str, Graphs], test_ids: Sequence[str], stats: PreprocessStats) -> bool:
    """Whether the test split is the benchmark's. `test_ids` include the images without a relation."""

    def mismatch(name: str, expected: reference.Counts) -> str:
        graphs = splits[name]
        found = reference.Counts(len(graphs), len(graphs.boxes), len(graphs.relations))
        pairs = zip(found._fields, found, expected, strict=True)
        return ", ".join(f"{have:,} {name} {kind} (not {want:,})" for kind, have, want in pairs if have != want)

    train = reference.Counts(*np.add(reference.COUNTS["train"], reference.COUNTS["val"]).tolist())
    if difference := mismatch("train", train):
        stats.notes.append(f"Train and val together are not the released ones: {difference}.")
    test = splits["test"]
    checks = {
        mismatch("test", reference.COUNTS["test"]): True,
        "other test image ids": reference.ids_digest(test_ids) != reference.TEST_IDS_DIGEST,
        "other classes": test.vocabulary != reference.VOCABULARY,
        "relations to missing boxes": loose_relations(test).any(),
    }
    if faults := "; ".join(fault for fault, found in checks.items() if fault and found):
        stats.notes.append(f"Not comparable with published VG150 results: {faults}.")
    else:
        stats.notes.append("The test split has the released counts and image ids: comparable with published results.")
    return not faults
