"""Xu et al.'s rules for normalising Visual Genome's names and for merging its duplicate boxes."""

import string
from collections.abc import Iterable

import numpy as np

from sgp.graph import Floats, Ints

MIN_AREA_SHARE = 0.002  # of the image, for a box to be kept
SAME_BOX, SAME_THING = 0.9, 0.6  # overlaps past which boxes merge: whatever their names, and if named alike

_REPLACEMENTS = str.maketrans(
    {"½": "half", "¢": "cent", "ç": "c", "û": "u", "é": "e", "è": "e", "°": " degree"}
    | dict(zip(string.ascii_uppercase, string.ascii_lowercase, strict=True))
    | dict.fromkeys(string.punctuation + "—™…\0", "")
)


def normalize_name(name: str) -> str:
    """Spaces are trimmed first and never collapsed; the alias files count on that."""
    return name.strip(" ").translate(_REPLACEMENTS)


def parse_aliases(lines: Iterable[str]) -> dict[str, str]:
    """Each line's terms map to its first term, or to what an earlier line mapped that term to."""
    aliases: dict[str, str] = {}
    for line in lines:
        terms = line.split(",")
        aliases |= dict.fromkeys(terms, aliases.get(terms[0], terms[0]))
    return aliases


def merge_boxes(boxes: Floats, names: Ints) -> tuple[Floats, Ints]:
    """[M, 4] merged boxes and [N] which of them each box became, given the [N, 4] boxes and their [N] first names.

    In order, each box that is still free absorbs the later free boxes that match it. A group of near copies takes
    their mean, and any other group its enclosing rectangle.
    """
    x1, y1, x2, y2 = boxes.T
    lowest, highest = np.minimum.outer, np.maximum.outer
    common = np.maximum(lowest(x2, x2) - highest(x1, x1), 0) * np.maximum(lowest(y2, y2) - highest(y1, y1), 0)
    enclosing = (highest(x2, x2) - lowest(x1, x1)) * (highest(y2, y2) - lowest(y1, y1))
    overlap = common / np.maximum(enclosing, 1e-9)  # [N, N]; this is not IoU
    within = common == (x2 - x1) * (y2 - y1)
    copies = overlap > SAME_BOX
    matches = copies | ((names[:, None] == names) & (within | within.T | (overlap > SAME_THING)))

    anchors = list(range(len(boxes)))
    members: dict[int, list[int]] = {}
    for anchor, other in np.argwhere(matches).tolist():
        if anchor < other and anchors[anchor] == anchor and anchors[other] == other:
            anchors[other] = anchor
            members.setdefault(anchor, [anchor]).append(other)

    merged = boxes.copy()
    for anchor, group in members.items():
        left, top, right, bottom = sides = boxes[group].T.tolist()
        if copies[anchor, group].all():
            left, top, right, bottom = (sum(side) / len(group) for side in sides)
        else:
            left, top, right, bottom = min(left), min(top), max(right), max(bottom)
        merged[anchor] = int(left), int(top), int(left) + int(right - left), int(top) + int(bottom - top)
    kept, groups = np.unique(np.array(anchors, np.int64), return_inverse=True)
    return merged[kept], groups
