"""A few faulty boxes and relations are repaired. When most are faulty, the source was probably misread."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from sgp.data.external.box_frames import outside_image
from sgp.data.preprocess.image_sizes import OTHER_SIZE
from sgp.data.preprocess.source import ReaderOptions, Source
from sgp.errors import SgpError
from sgp.graph import Floats, Graphs

STOP_SHARE, NOTE_SHARE = 0.5, 0.2  # of the boxes or the relations
CORNERS_STOP_SHARE = 0.1  # of the boxes, if they may be corners
LEAST_FAULTS = 3  # for one split to be judged apart from the others


def stop_unless_forced(fault: str, cause: str, options: ReaderOptions) -> None:
    if not options.force:
        raise SgpError(f"{fault}. {cause}. data.force=true goes on anyway")
    options.stats.notes.append(f"{fault} (data.force=true). {cause}.")


def valid_as_corners(boxes: Floats) -> bool:
    """Whether a file's [N, 4] numbers all have x1 <= x2 and y1 <= y2, which positions with sizes seldom do."""
    return bool((boxes[:, :2] <= boxes[:, 2:]).all())


def check_boxes(splits: Mapping[str, Graphs], source: Source, options: ReaderOptions) -> None:
    """`splits` are as they were read, before any repair."""
    faulty = Counter({name: _faulty_boxes(graphs) for name, graphs in splits.items()})
    cause = source.advice.boxes
    if resized := options.stats.counts.get(OTHER_SIZE):
        cause = f"{resized.total():,} images are not of their declared size: were they resized or rotated? {cause}"
    totals = Counter({name: len(graphs.boxes) for name, graphs in splits.items()})
    share = CORNERS_STOP_SHARE if source.may_be_corners and faulty.total() >= LEAST_FAULTS else STOP_SHARE
    _judge(faulty, totals, share, "boxes reach outside their image or have a negative size", cause, options)


def check_relations(splits: Mapping[str, Graphs], options: ReaderOptions) -> None:
    """`splits` hold the relations that were kept."""
    stats = options.stats
    if stats.losses:
        lost = sum((stats.counts[event] for event in stats.losses), Counter[str]())
        event = max(stats.losses, key=lambda event: stats.counts[event].total())
        totals = lost + Counter({name: len(graphs.relations) for name, graphs in splits.items()})
        fault = f"relations cannot be kept, mostly {event.removesuffix(' (dropped)')}"
        _judge(lost, totals, STOP_SHARE, fault, stats.losses[event], options)


def _faulty_boxes(graphs: Graphs) -> int:
    outside = outside_image(graphs.boxes, np.repeat(graphs.sizes, graphs.box_counts, axis=0))
    return int(np.count_nonzero(outside | (graphs.boxes[:, 2:] < graphs.boxes[:, :2]).any(1)))


def _judge(
    faulty: Counter[str], totals: Counter[str], share: float, fault: str, cause: str, options: ReaderOptions
) -> None:
    """Stop for the whole source or for any one split, since each split may come from another tool."""
    groups = [(faulty.total(), totals.total(), "")]
    groups += [
        (count, totals[name], f"{name} ") for name, count in faulty.items() if count >= LEAST_FAULTS and name != "all"
    ]
    for count, total, name in groups:
        if count > share * total:
            return stop_unless_forced(f"{count:,} of {total:,} {name}{fault}", cause, options)
    if faulty.total() >= max(LEAST_FAULTS, NOTE_SHARE * totals.total()):
        options.stats.notes.append(f"{faulty.total():,} of {totals.total():,} {fault}. {cause}.")
