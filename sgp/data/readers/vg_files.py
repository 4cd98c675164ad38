"""A Visual Genome folder, as both of its readers see it: what to download, the image list, images and captions."""

import os
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, NotRequired, Self, TypeVar

import numpy as np
from typing_extensions import TypedDict

from sgp.data.download import Remote, fetch
from sgp.data.images import IMAGE_SUFFIXES
from sgp.data.preprocess.image_sizes import locate
from sgp.data.preprocess.json_files import Id, Side, stream_checked
from sgp.data.preprocess.layouts import unknown_layout
from sgp.data.preprocess.source import PreprocessStats, ReaderOptions, folder
from sgp.data.preprocess.splits import limited
from sgp.errors import SgpError
from sgp.graph import Graphs, Vocabulary

HOME = Path("data/visual_genome")
CORRUPT_IDS = ("1592", "1722", "4616", "4617")  # left out of VG-SGG.h5, and by everyone since
IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images", ".", "images/VG_100K", "images/VG_100K_2", "images2/VG_100K_2")
ARCHIVES = ("images", "images2")
NAMES = {  # by key in `data.files`; the first is the name of a download
    "graphs": ("VG-SGG.h5", "VG-SGG-with-attri.h5"),
    "dictionary": ("VG-SGG-dicts.json", "VG-SGG-dicts-with-attri.json"),
    "objects": ("objects.json",),
    "relationships": ("relationships.json",),
    "object_aliases": ("object_alias.txt",),
    "predicate_aliases": ("predicate_alias.txt",),
    "image_data": ("image_data.json",),
    "captions": ("region_descriptions.json",),
    "images": ("VG_100K",),
    "images2": ("VG_100K_2",),
}


class Record(TypedDict):
    """What one file says of one image. Versions differ in the key of its id."""

    image_id: NotRequired[Id | None]
    id: NotRequired[Id | None]


class ImageRecord(Record):
    url: NotRequired[str | None]
    file_name: NotRequired[str | None]
    filename: NotRequired[str | None]
    split: NotRequired[str | int | None]
    width: NotRequired[Side | None]
    height: NotRequired[Side | None]


class Region(TypedDict):
    phrase: str | None


class RegionsRecord(Record):
    regions: list[Region]


R = TypeVar("R", bound=Record)


def records(kind: type[R], path: Path, stats: PreprocessStats) -> Iterator[tuple[str, R]]:
    """Each image's id and record, streamed."""
    seen = set()
    for record in stream_checked(kind, path):
        if (image_id := record.get("image_id") or record.get("id")) is None:
            stats.add(f"records of {path.name} without an image id (dropped)")
        elif image_id in seen:
            stats.add(f"records of {path.name} that repeat an image id (dropped)")
        else:
            seen.add(image_id)
            yield str(image_id), record


@dataclass(frozen=True)
class Folder:
    root: Path
    remotes: Mapping[str, Remote]
    download: bool
    options: ReaderOptions
    _urls: dict[str, str] = field(default_factory=dict)  # of the listed images that are to be downloaded one by one

    @classmethod
    def open(
        cls, options: ReaderOptions, root: Path | None, download: bool | None, remotes: Mapping[str, Remote]
    ) -> Self:
        """Download what is lacking: by default into the project's own folder, but not into one that the user names."""
        if unknown := remotes.keys() - NAMES.keys():
            raise SgpError(f"data.files.{min(unknown)} is not a key; the choices are: {', '.join(NAMES)}")
        self = cls(root or HOME, remotes, root is None if download is None else download, options)
        if self.download:
            has_images = options.images or options.limit or self._image_files()
            self._fetch([key for key in remotes if not (has_images and key in ARCHIVES)])
        folder(self.root, "data.root")
        return self

    @property
    def images(self) -> Path:
        return self.options.images or self.root

    def find(self, key: str) -> Path | None:
        return next((path for name in NAMES[key] if (path := self.root / name).exists()), None)

    def require(self, key: str, purpose: str) -> Path:
        if path := self.find(key):
            return path
        raise unknown_layout(self.root, f"{NAMES[key][0]}, which gives {purpose}", "add it, or set data.download=true")

    def image_records(self) -> dict[str, ImageRecord]:
        """The records of image_data.json by image id, in its order."""
        return dict(records(ImageRecord, self.require("image_data", "the image sizes and order"), self.options.stats))

    def image_list(self, listed: Mapping[str, ImageRecord], vocabulary: Vocabulary) -> Graphs:
        """The listed images as graphs without boxes."""
        present = self._image_files()
        lacking = [each for each in listed if f"{each}.jpg" not in present]
        if lacking and self.download and self.options.images is None and self.options.limit:
            self._urls.update({each: url for each in lacking if each.isdigit() and (url := listed[each].get("url"))})
        elif lacking and self.download and self.options.images is None:
            self._fetch(list(ARCHIVES))
            present = self._image_files()
        sizes = np.array([(row.get("width") or 0, row.get("height") or 0) for row in listed.values()], int).reshape(
            -1, 2
        )
        files, no_rows = (
            [self._file(each, row, present) for each, row in listed.items()],
            np.zeros(len(listed) + 1, int),
        )
        columns: dict[str, Any] = {
            "box_starts": no_rows,
            "relation_starts": no_rows,
            "sizes": sizes * sizes.all(1, keepdims=True),
        }
        return replace(Graphs.of(vocabulary, ()), image_ids=list(listed), files=files, **columns)

    def limited(self, splits: dict[str, Graphs]) -> dict[str, Graphs]:
        """The splits under `data.limit`. Their few images are downloaded one by one, in place of the archives."""
        if not self.options.limit or (self.options.test and not splits["test"]):  # that one is yet to be cut
            return splits
        splits = limited(splits, self.options.limit, self.options.stats)
        wanted = [each for graphs in splits.values() for each in graphs.image_ids if each in self._urls]
        fetch(
            {f"{each}.jpg": Remote(urls=[self._urls[each]], checksums=[], size=0) for each in wanted},
            self.root / "images",
        )
        files = {each: f"images/{each}.jpg" for each in wanted}
        return {name: replace(g, files=list(map(files.get, g.image_ids, g.files))) for name, g in splits.items()}

    def captions(self, image_ids: Set[str]) -> Iterator[str]:
        if path := self.find("captions"):
            for image_id, record in records(RegionsRecord, path, self.options.stats):
                if image_id in image_ids:
                    yield from (phrase for region in record["regions"] if (phrase := region["phrase"]))

    def _fetch(self, keys: list[str]) -> None:
        fetch({NAMES[key][0]: self.remotes[key] for key in keys if not self.find(key)}, self.root)

    def _image_files(self) -> dict[str, str]:
        """Files by name, with the suffix in lower case, whether or not the two archives were merged."""
        return {
            _lower_suffix(entry.name): PurePosixPath(place, entry.name).as_posix()
            for place in reversed(IMAGE_FOLDERS)
            if (self.images / place).is_dir()
            for entry in os.scandir(self.images / place)
            if entry.name.lower().endswith(IMAGE_SUFFIXES)
        }

    def _file(self, image_id: str, record: ImageRecord, present: Mapping[str, str]) -> str:
        """The record's own file name; or else the name in its address, or its id with any suffix."""
        if own := (record.get("file_name") or record.get("filename") or "").replace("\\", "/"):
            return locate(self.images, [PurePosixPath(place, own).as_posix() for place in (".", *IMAGE_FOLDERS)])
        url = record.get("url") or ""
        named = "" if from_visual_genome(record) else _lower_suffix(url.rpartition("/")[2])
        names = [named] if named.endswith(IMAGE_SUFFIXES) else []
        names += [image_id + suffix for suffix in ("", *IMAGE_SUFFIXES)]
        unpacked = f"{'VG_100K_2' if '/VG_100K_2/' in url else 'VG_100K'}/{image_id}.jpg"  # where a download puts it
        return next((present[name] for name in names if name in present), unpacked)


def from_visual_genome(record: ImageRecord) -> bool:
    """Whether an image has one of the addresses that Visual Genome's own image_data.json gives."""
    return "stanford.edu/" in (record.get("url") or "")


def without_corrupt(listed: Mapping[str, ImageRecord], stats: PreprocessStats) -> dict[str, ImageRecord]:
    kept = {image_id: record for image_id, record in listed.items() if image_id not in CORRUPT_IDS}
    stats.add("images known to be corrupt (dropped)", count=len(listed) - len(kept))
    return kept


def _lower_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem + dot + suffix.lower()
