"""Matching the paths that another tool recorded with the files that are here."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from sgp.graph import Graphs


def normalize_path(file: str) -> str:
    """The same for a path however a system spells its slashes and accents."""
    return str(PurePosixPath(unicodedata.normalize("NFC", file.strip()).replace("\\", "/")))


def match_paths(theirs: Iterable[str], ours: Iterable[str]) -> dict[str, str]:
    """For each of `theirs`, the one of `ours` that shares the longest ending, the file name at least.

    An ending that two unmatched paths on either side share decides nothing, so those paths stay unmatched.
    """
    left, right = ({path: normalize_path(path).split("/") for path in paths} for paths in (theirs, ours))
    matches = {}
    for depth in range(max(map(len, left.values()), default=0), 0, -1):
        here = _by_ending(right, depth)
        for ending, paths in _by_ending(left, depth).items():
            if len(paths) == len(here.get(ending, ())) == 1:
                matches[paths[0]] = here[ending][0]
                del left[paths[0]], right[here[ending][0]]
    return matches


def match_images(files: Sequence[str], truth: Graphs) -> dict[str, int]:
    """For each of another tool's files, its image's index in a split: by path without the suffix, or else by id."""
    stems = {file: without_suffix(file) for file in files}
    ours = {without_suffix(file) if file else truth.image_ids[index]: index for index, file in enumerate(truth.files)}
    if len(ours) < len(truth) or len(set(stems.values())) < len(stems):  # two images differ only in their suffix
        stems, ours = {file: file for file in files}, {file: index for index, file in enumerate(truth.files)}
    matches = match_paths(stems.values(), ours)
    return {file: ours[matches[stem]] for file, stem in stems.items() if stem in matches}


def without_suffix(file: str) -> str:
    path = PurePosixPath(normalize_path(file))
    return str(path.with_suffix("")) if path.name else str(path)


def _by_ending(parts: dict[str, list[str]], depth: int) -> dict[tuple[str, ...], list[str]]:
    groups = defaultdict(list)
    for path, names in parts.items():
        groups[tuple(names[-depth:])].append(path)
    return groups
