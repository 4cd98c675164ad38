"""Matching the paths that another tool recorded with the files that are here."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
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


def match_files(theirs: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """As `match_paths`, but a suffix counts only where it tells two files of one side apart."""
    left, right = ({file: posixpath.splitext(normalize_path(file))[0] for file in files} for files in (theirs, ours))
    shared = {posixpath.basename(stem) for side in (left, right) for stem, n in Counter(side.values()).items() if n > 1}
    left, right = (
        {file if posixpath.basename(stem) in shared else stem: file for file, stem in side.items()}
        for side in (left, right)
    )
    return {left[one]: right[other] for one, other in match_paths(left, right).items()}


def match_images(files: Collection[str], truth: Graphs) -> dict[str, int]:
    """For each of another tool's files, its image's index in a split. An image without a file is named by its id."""
    ours = {file or f"{truth.image_ids[index]}.jpg": index for index, file in enumerate(truth.files)}
    return {file: ours[match] for file, match in match_files(files, ours).items()}


def _by_ending(parts: dict[str, list[str]], depth: int) -> dict[tuple[str, ...], list[str]]:
    groups = defaultdict(list)
    for path, names in parts.items():
        groups[tuple(names[-depth:])].append(path)
    return groups
