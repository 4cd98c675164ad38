"""The store: one HDF5 layout for every source. `docs/data.md` describes it field by field."""

import glob
import hashlib
import io
import json
import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from PIL.Image import Image

from sgp.data.images import load_image
from sgp.errors import SgpError, first_few
from sgp.files import atomic
from sgp.graph import Graphs, Vocabulary

FORMAT = "sgp-store"
FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
TEXT_COLUMNS = ("image_ids", "files")
NUMBER_COLUMNS = ("sizes", "box_starts", "boxes", "labels", "relation_starts", "relations")
CAPTIONS_PER_BLOCK = 50_000
DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError)  # what h5py and json raise for a damaged file

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Origin:
    """Where a store came from."""

    source: str  # the value of `data=`
    title: str  # the data set's name in tables, such as "VG150" or "VG150-like"
    box_units: str = "pixels"
    upright: bool = False  # the boxes refer to each image after its EXIF rotation; Visual Genome's do not
    comparable: bool = False  # the test split is the whole released VG150 test split
    summary: dict[str, Any] = field(default_factory=dict)  # what preprocessing read, changed and dropped


@dataclass(frozen=True, eq=False)
class Store:
    """An opened store. The annotations are in memory and no file stays open, so workers can share it."""

    path: Path
    vocabulary: Vocabulary
    splits: dict[str, Graphs]  # only those that have images
    origin: Origin
    fingerprint: str  # of the content, wherever it lies
    images: Path | None  # the folder that `Graphs.files` are relative to
    cache: Path  # the folder for what is computed from this store
    has_captions: bool
    listed_predicates: tuple[int, ...] | None = None  # in a run's vocabulary: those that the store's own has too

    @classmethod
    def open(cls, path: AnyPath, images: AnyPath | None = None, cache: AnyPath | None = None) -> Self:
        path = Path(path).expanduser()
        if not path.is_file():
            raise no_store(path)
        try:
            with h5py.File(path, "r", locking=False) as file:
                _check_format(path, file.attrs)
                vocabulary = Vocabulary(*(tuple(file["vocabulary"][key].asstr()) for key in ("labels", "predicates")))
                splits = {name: _read_split(file[name], vocabulary) for name in SPLITS if name in file}
                if "checksum" in file.attrs and file.attrs["checksum"] != _checksum(vocabulary, splits):
                    raise OSError("its annotations are damaged")
                return cls(
                    path,
                    vocabulary,
                    splits,
                    origin=Origin(**json.loads(file.attrs["origin"])),
                    fingerprint=file.attrs["fingerprint"],
                    images=Path(images).expanduser() if images else _find_images(path, file.attrs),
                    cache=Path(cache).expanduser() if cache else path.with_suffix(".cache"),
                    has_captions=len(file["captions"]) > 0,
                )
        except DAMAGE as error:
            raise SgpError(f"{path} cannot be read as a store: {error}. Preprocess it again") from error

    def split(self, name: str) -> Graphs:
        if name not in self.splits:
            hint = ". To cut one, preprocess it again with data.test=0.2" if name == "test" else ""
            raise SgpError(f"{self.path} has no {name} split; it has: {', '.join(self.splits)}{hint}")
        return self.splits[name]

    def image_path(self, file: str) -> Path | None:
        """Where a graph's `file` lies, if it does.

        Subfolders may have been merged, so its bare name is tried too, unless that could be another image's.
        """
        if self.images is None or not file:
            return None
        if (path := self.images / file).is_file():
            return path
        is_its_own = self._name_counts[path.name] <= 1 or self.images.name == Path(file).parent.name
        return self.images / path.name if is_its_own and (self.images / path.name).is_file() else None

    def image(self, file: str) -> Image | None:
        """A graph's image as its boxes see it, for drawing; None if it is not there."""
        path = self.image_path(file)
        return load_image(path, upright=self.origin.upright) if path else None

    def image_paths(self, split: str) -> list[Path]:
        """Every image of a split, or an error that says which are missing."""
        graphs = self.split(split)
        if self.images is None:
            raise SgpError(f"{self.path} has no pixels: use backbone=none, or preprocess it with its images")
        paths = [self.image_path(file) for file in graphs.files]
        if missing := [index for index, path in enumerate(paths) if path is None]:
            named = (f"{graphs.image_ids[index]} ({graphs.files[index] or 'no file'})" for index in missing)
            raise SgpError(
                f"{len(missing)} of the {len(graphs)} {split} images are not in {self.images}: {first_few(named)}. "
                "If they have moved, set data.images=DIR"
            )
        if not graphs.sizes.all():
            raise SgpError(f"{self.path} was written without its images' sizes: preprocess it again with its images")
        return [path for path in paths if path]

    def captions(self) -> Iterator[str]:
        """The captions of the training images."""
        with h5py.File(self.path, "r", locking=False) as file:
            for name in sorted(file["captions"], key=int):
                yield from file["captions"][name][()].tobytes().decode().split("\n")

    @cached_property
    def _name_counts(self) -> Counter[str]:
        files = {file for graphs in self.splits.values() for file in graphs.files}
        return Counter(file.rpartition("/")[2] for file in files)


def no_store(path: Path) -> SgpError:
    other = min(path.parent.glob("*.h5"), default="FILE.h5")
    return SgpError(f"there is no store at {path}: write one with `sgp preprocess`, or set data.store={other}")


def write_store(
    path: Path,
    vocabulary: Vocabulary,
    splits: Mapping[str, Graphs],
    origin: Origin,
    images: Path | None = None,
    captions: Iterable[str] = (),
) -> None:
    """Write a store atomically. `captions`, of training images only, are streamed, and before `origin` is read."""
    content = hashlib.sha256(json.dumps(asdict(vocabulary)).encode())
    memory = io.BytesIO()  # HDF5 cannot close a file on a full disk, so Python does the writing
    with h5py.File(memory, "w") as file:
        for key, names in asdict(vocabulary).items():
            file.create_dataset(f"vocabulary/{key}", data=list(names), dtype=h5py.string_dtype())
        for name in SPLITS:
            if graphs := splits.get(name):
                _write_split(file.create_group(name), graphs)
                content.update(name.encode() + _split_digest(graphs, images))
        blocks, lines = file.create_group("captions"), (" ".join(caption.split()) for caption in captions)
        while block := list(islice(lines, CAPTIONS_PER_BLOCK)):
            text = "\n".join(block).encode()
            blocks.create_dataset(str(len(blocks)), data=np.frombuffer(text, np.uint8), compression="lzf")
            content.update(text)
        file.attrs.update(format=FORMAT, version=FORMAT_VERSION, fingerprint=content.hexdigest()[:16])
        file.attrs["checksum"] = _checksum(vocabulary, splits)
        file.attrs["origin"] = json.dumps(vars(origin))
        if images is not None:
            file.attrs["images"] = str(images.resolve())
            file.attrs["images_relative"] = os.path.relpath(images.resolve(), path.resolve().parent)
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):  # of a run that was killed
        leftover.unlink(missing_ok=True)
    try:
        with atomic(path) as scratch:
            scratch.write_bytes(memory.getbuffer())
    except OSError as error:
        raise SgpError(f"cannot write {path}: {error.strerror}. Make room, or set data.store=FILE.h5") from error


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but a store, such as the source's own HDF5 file. A damaged store may go."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    if h5py.is_hdf5(path):
        try:
            with h5py.File(path, "r", locking=False) as file:
                if file.attrs.get("format") == FORMAT:
                    return
        except DAMAGE:
            return
    raise SgpError(f"data.store={path} exists and is not a store, so it is not overwritten")


def _write_split(group: h5py.Group, graphs: Graphs) -> None:
    for name in TEXT_COLUMNS:
        group.create_dataset(name, data=list(getattr(graphs, name)), dtype=h5py.string_dtype())
    for name in NUMBER_COLUMNS:
        group.create_dataset(name, data=getattr(graphs, name), dtype=_dtype(name), fletcher32=True)


def _read_split(group: h5py.Group, vocabulary: Vocabulary) -> Graphs:
    text = {name: group[name].asstr()[()].tolist() for name in TEXT_COLUMNS}
    return Graphs(vocabulary, **text, **{name: group[name][()] for name in NUMBER_COLUMNS})


def _dtype(column: str) -> type:
    return np.float32 if column == "boxes" else np.int64


def _split_digest(graphs: Graphs, images: Path | None) -> bytes:
    """Covers each image's length too, so that new images under old names do not meet old caches."""
    paths = [images / file for file in graphs.files] if images else []
    lengths = [path.stat().st_size if path.is_file() else 0 for path in paths]
    content = hashlib.sha256(json.dumps([list(graphs.image_ids), lengths]).encode())
    for name in NUMBER_COLUMNS:
        content.update(np.asarray(getattr(graphs, name), _dtype(name)).tobytes())
    return content.digest()


def _checksum(vocabulary: Vocabulary, splits: Mapping[str, Graphs]) -> int:
    """HDF5's own checksums do not cover text, and they accept a block that is all zeros."""
    value = zlib.crc32(json.dumps(asdict(vocabulary)).encode())
    for graphs in filter(None, map(splits.get, SPLITS)):
        value = zlib.crc32("\n".join([*graphs.image_ids, *graphs.files]).encode(), value)
        for name in NUMBER_COLUMNS:
            value = zlib.crc32(np.ascontiguousarray(getattr(graphs, name), _dtype(name)).ravel().data, value)
    return value


def _check_format(path: Path, attrs: Mapping[str, Any]) -> None:
    if attrs.get("format") != FORMAT:
        raise SgpError(f"{path} is an HDF5 file but not a store: `sgp preprocess` turns source files into one")
    if attrs["version"] > FORMAT_VERSION:
        raise SgpError(f"{path} has format version {attrs['version']}; this sgp reads up to {FORMAT_VERSION}: upgrade")


def _find_images(path: Path, attrs: Mapping[str, Any]) -> Path | None:
    """Where the images were, or else where they are if they moved together with the store."""
    if "images" not in attrs:
        return None
    recorded, beside = Path(attrs["images"]), path.resolve().parent / attrs["images_relative"]
    return beside.resolve() if beside.is_dir() and not recorded.is_dir() else recorded
