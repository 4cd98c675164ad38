"""The arrays of a VG-SGG.h5 file, decoded as Neural Motifs and Tang's benchmark do."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np

from sgp.data.preprocess.misreading import stop_unless_forced, valid_as_corners
from sgp.data.preprocess.source import Advice, ReaderOptions
from sgp.errors import SgpError
from sgp.graph import Floats, Ints, Vocabulary, expand, starts

FRAME = 1024  # the longer side of every image, in the file's boxes
MOST_PAST_FRAME = 0.05  # of the boxes; with more, they are not on that scale
ADVICE = Advice(
    boxes=f"Xu et al.'s boxes_{FRAME} holds centres and sizes on a {FRAME} scale. For corners in pixels, set "
    "data.box_format=xyxy; for a corner and a size in pixels, data.box_format=xywh",
    relations="In Xu et al.'s layout, `relationships` cites rows of the whole file's boxes, from 0",
    no_relations="fill `relationships` and `predicates`, for images with the split code 0, 1 or 2",
)

BoxFormat = Literal["cxcywh_1024", "xyxy", "xywh"]


class Columns(NamedTuple):
    graphs: dict[str, Any]  # the fields of `Graphs` that hold boxes and relations
    split: Ints  # [G] each row's split code
    may_be_corners: bool


def read_columns(
    path: Path, vocabulary: Vocabulary, box_format: BoxFormat, split_array: str | None, options: ReaderOptions
) -> Columns:
    try:
        with h5py.File(path, "r", locking=False) as file:
            if split_array is None and "split_rel" in file:
                options.stats.notes.append("The splits are split_rel's; data.split_array=split uses the other array.")
            split = file[split_array or ("split_rel" if "split_rel" in file else "split")][()].ravel()
            (first_box, box_counts), (first_relation, relation_counts) = _runs(file, "box"), _runs(file, "rel")
            box_rows, relation_rows = expand(first_box, box_counts)[1], expand(first_relation, relation_counts)[1]
            boxes, labels = file[f"boxes_{FRAME}"][()][box_rows], _integers(file, "labels").ravel()[box_rows] - 1
            ends = _integers(file, "relationships")[relation_rows] - np.repeat(first_box, relation_counts)[:, None]
            predicates = _integers(file, "predicates").ravel()[relation_rows]
            unscaled = "boxes_512" in file and boxes.any() and np.array_equal(file["boxes_512"][()][box_rows], boxes)
    except (OSError, KeyError, IndexError, ValueError) as error:
        raise SgpError(f"{path} is not a whole file in Xu et al.'s layout: {error}") from error
    if not (len(split) == len(box_counts) == len(relation_counts) and np.isfinite(boxes).all()):
        raise SgpError(f"{path} has arrays of different lengths for its images, or boxes that are not numbers")
    if not (
        np.isin(labels, range(len(vocabulary.labels))).all()
        and np.isin(predicates, range(1, len(vocabulary.predicates))).all()
    ):
        raise SgpError(f"{path} uses class ids that its dictionary does not have; both count from 1")

    if box_format == "cxcywh_1024":
        if (past := np.count_nonzero((boxes > FRAME + 1).any(1))) > MOST_PAST_FRAME * len(boxes):
            fault = f"{path}: {past:,} of {len(boxes):,} boxes have values past {FRAME}, up to {boxes.max():g}"
            stop_unless_forced(fault, ADVICE.boxes, options)
        elif unscaled:
            stop_unless_forced(f"{path}: boxes_512 and boxes_{FRAME} hold the same values", ADVICE.boxes, options)
    graphs = {
        "box_starts": starts(box_counts),
        "boxes": _corners(boxes, box_format),
        "labels": labels,
        "relation_starts": starts(relation_counts),
        "relations": np.column_stack([ends, predicates]),
    }
    return Columns(graphs, split, box_format != "xyxy" and valid_as_corners(boxes))


def _corners(boxes: Floats, box_format: BoxFormat) -> Floats:
    if box_format == "xyxy":
        return boxes.astype(float)
    # From centre and size, the references compute the corner in integers.
    corners = boxes[:, :2].astype(float) if box_format == "xywh" else np.trunc(boxes[:, :2] - boxes[:, 2:] / 2)
    return np.hstack([corners, corners + boxes[:, 2:]])


def _integers(file: h5py.File, name: str) -> Ints:
    return np.asarray(file[name][()], np.int64)


def _runs(file: h5py.File, kind: str) -> tuple[Ints, Ints]:
    """[G] first rows and [G] lengths. The file's ranges are inclusive, and any negative number marks an empty one."""
    first, last = (_integers(file, f"img_to_{end}_{kind}").ravel() for end in ("first", "last"))
    return first, np.where(first < 0, 0, last - first + 1)
