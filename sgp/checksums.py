"""Files, identified by their content: a copy is the same file, and an edit in place is another.

A file is read only when its stamp (size, inode and change times) is new, so a second check takes one `stat` a file.
"""

import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from sgp.files import atomic
from sgp.progress import tqdm

Checksums = NDArray[np.int64]
MISSING = 0  # the checksum of a file that is absent
BLOCK = 1 << 22  # bytes read at once
READERS = 8  # threads, which mostly wait for the disk


def stamp(path: Path) -> tuple[int, ...]:
    """Changes with every write, even if the modification time is set back."""
    status = path.stat()
    return status.st_size, status.st_ino % 2**63, status.st_mtime_ns, status.st_ctime_ns


def checksum(path: Path) -> int:
    """Of one file. It is remembered for as long as this process runs."""
    return _remembered(path, stamp(path))


def checksums(paths: Sequence[Path | None], index: Path) -> Checksums:
    """Of many files, with MISSING for None. They are remembered in the file `index`, if that can be written."""
    stamps = np.array([stamp(path) if path else (0, 0, 0, 0) for path in paths], np.int64).reshape(-1, 4)
    known = read_index(index)
    if known is None or len(known) != len(paths):
        known = np.zeros((len(paths), 5), np.int64)
    changed = np.flatnonzero((known[:, 1:] != stamps).any(axis=1))
    if not len(changed):
        return known[:, 0]

    def read(rows: NDArray[np.intp]) -> int:
        known[rows, 0] = [_read(path) if (path := paths[row]) else MISSING for row in rows]
        return len(rows)

    bar = tqdm(total=len(changed), desc="checksums", unit="file", leave=False, delay=1)
    with bar, ThreadPoolExecutor(READERS) as pool:
        for count in pool.map(read, np.array_split(changed, len(changed) // 256 + 1)):
            bar.update(count)
    known[:, 1:] = stamps
    with suppress(OSError), atomic(index) as scratch, scratch.open("wb") as file:
        np.savez(file, files=known)
    return known[:, 0]


def read_index(index: Path) -> Checksums | None:
    """[files, 5] each file's checksum and stamp; None if the index is absent or damaged."""
    try:
        with index.open("rb") as file, np.load(file) as arrays:
            return arrays["files"]
    except (OSError, BadZipFile, EOFError, KeyError, ValueError):
        return None


@lru_cache(maxsize=64)
def _remembered(path: Path, stamp: tuple[int, ...]) -> int:
    return _read(path)


def _read(path: Path) -> int:
    """The length and the CRC-32. That tells versions of a file apart, but it is no defence against a forger."""
    value = length = 0
    with path.open("rb", buffering=0) as file:
        size = min(os.fstat(file.fileno()).st_size + 1, BLOCK)
        while block := file.read(size):
            value, length = zlib.crc32(block, value), length + len(block)
    return (length % 2**30 + 1) << 32 | value
