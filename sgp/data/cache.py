"""HDF5 files of half-precision tables, written once in order and then mapped into memory, not read.

Each file begins with a `Header`, in HDF5's user block. It has the checksum of what each table holds so far, so damage
is noticed, and a file that is half written can be continued.
"""

import json
import logging
import math
import os
import shutil
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import h5py
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from sgp.checksums import BLOCK, stamp
from sgp.errors import SgpError
from sgp.files import CACHE_ADVICE, atomic, writing
from sgp.progress import tqdm

log = logging.getLogger(__name__)

VERSION = 3  # part of every cache's name: raise it when the same inputs would give other tables
HEADER_BYTES = 1024
SAVE_SECONDS = 2  # the most work that a kill can cost

Shapes = Mapping[str, tuple[int, ...]]


@dataclass
class Header:
    shapes: list[list[int]]  # this and the next three have an entry for each table
    offsets: list[int]
    filled: list[int]  # bytes
    checksums: list[int]  # the CRC-32 of those bytes
    images: int = 0  # whose rows are written
    made_from: str = ""  # a digest of those images


def is_whole(path: Path) -> bool:
    """Whether the cache exists and every byte of its tables is as it was written."""
    return path.exists() and _is_whole(path, stamp(path))


def map_tables(path: Path) -> tuple[Tensor, ...]:
    """Tensors whose rows are read from disk only when they are used."""
    with path.open("rb") as file:
        header = _header(file)
    # Read-only, since a writable map larger than memory is refused.
    tables = [
        np.memmap(path, np.float16, "r", offset, tuple(shape)) if offset else np.empty(shape, np.float16)
        for offset, shape in zip(header.offsets, header.shapes, strict=True)
    ]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return tuple(torch.from_numpy(table) for table in tables)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Be the only job that writes `path`, in a cache folder. Others wait."""
    held = FileLock(path.with_name(f".{path.name.lstrip('.')}.lock"))
    with writing(path.parent, CACHE_ADVICE):
        path.parent.mkdir(parents=True, exist_ok=True)
        held.acquire()
    try:
        yield
    finally:
        held.release()


def read_arrays(path: Path) -> dict[str, np.ndarray] | None:
    """A small cache, which is read whole; None if it is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as content:
            return dict(content)
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        return None


def write_arrays(path: Path, content: Mapping[str, Any]) -> None:
    with writing(path, CACHE_ADVICE), atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **content)


class Writer:
    """Fills the tables of an unfinished cache, image by image. Hold its `lock`.

    `made_from(count)` is a digest of the first `count` images. An earlier job's rows are kept if it still agrees.
    """

    def __init__(self, path: Path, shapes: Shapes, made_from: Callable[[int], str]) -> None:
        self.path, self.made_from, self.saved_at = path, made_from, time.monotonic()
        with writing(path, CACHE_ADVICE):
            header = _verified(path)
            if header is None or header.made_from != made_from(header.images):
                path.unlink(missing_ok=True)
                header = None
            needed = 2 * sum(map(math.prod, shapes.values())) - (sum(header.filled) if header else 0)
            if needed > (free := shutil.disk_usage(path.parent).free):
                sizes = f"{needed / 1e9:.2f} GB, and {free / 1e9:.2f} GB are free"
                raise SgpError(f"a cache in {path.parent} needs {sizes}: {CACHE_ADVICE}")
            self.header = header or _create(path, shapes)

    def append(self, images: range, block: Sequence[Tensor]) -> None:
        """The rows of every table for the next images."""
        header, tables = self.header, [np.ascontiguousarray(rows.numpy()) for rows in block]
        assert images.start == header.images
        if not all(np.isfinite(rows).all() for rows in tables):
            raise SgpError("the model gave values that are not finite, so its cache was not written")
        with writing(self.path, CACHE_ADVICE), self.path.open("rb+") as file:
            for offset, filled, rows in zip(header.offsets, header.filled, tables, strict=True):
                file.seek(offset + filled)
                file.write(rows.ravel().data)
        for index, rows in enumerate(tables):
            header.checksums[index] = zlib.crc32(rows.ravel().data, header.checksums[index])
            header.filled[index] += rows.nbytes
        header.images = images.stop
        if time.monotonic() - self.saved_at >= SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        self.header.made_from = self.made_from(self.header.images)
        with writing(self.path, CACHE_ADVICE), self.path.open("rb+") as file:
            os.fsync(file.fileno())  # the rows reach the disk before the header that counts them
            file.write(json.dumps(asdict(self.header)).encode().ljust(HEADER_BYTES))
        self.saved_at = time.monotonic()

    def finish(self, path: Path) -> None:
        assert self.header.filled == [2 * math.prod(shape) for shape in self.header.shapes]
        self.save()
        self.path.replace(path)


def _create(path: Path, shapes: Shapes) -> Header:
    """HDF5 only lays the tables out. Python writes their rows, since HDF5 cannot recover from a full disk."""
    with path.open("wb") as file:
        file.truncate(HEADER_BYTES + 2 * sum(map(math.prod, shapes.values())) + 2**14)  # a size limit stops it here
    with h5py.File(path, "w", locking=False, userblock_size=HEADER_BYTES) as file:
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        tables = [
            file.create_dataset(name, shape, np.float16, fill_time="never", dcpl=layout)
            for name, shape in shapes.items()
        ]
        offsets = [table.id.get_offset() if table.size else 0 for table in tables]
    sizes = [[int(size) for size in shape] for shape in shapes.values()]
    return Header(sizes, offsets, [0] * len(shapes), [0] * len(shapes))


def _header(file: BinaryIO) -> Header:
    return Header(**json.loads(file.read(HEADER_BYTES)))


@lru_cache(maxsize=64)
def _is_whole(path: Path, stamp: tuple[int, ...]) -> bool:
    if _verified(path) is None:
        log.warning("The cache %s is damaged, so it is built again", path)
        return False
    return True


def _verified(path: Path) -> Header | None:
    """The header, if the file exists and its rows have their checksums."""
    try:
        with path.open("rb") as file:
            header = _header(file)
            total = sum(header.filled)
            with tqdm(total=total, desc="checking a cache", unit="B", unit_scale=True, leave=False, delay=1) as bar:
                for offset, filled, expected in zip(header.offsets, header.filled, header.checksums, strict=True):
                    file.seek(offset)
                    found = 0
                    for start in range(0, filled, BLOCK):
                        found = zlib.crc32(block := file.read(min(BLOCK, filled - start)), found)
                        bar.update(len(block))
                    if found != expected:
                        return None
    except (FileNotFoundError, TypeError, ValueError):
        return None
    return header
