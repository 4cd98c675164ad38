"""What a reader is given and what it returns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import SupportsInt

from sgp.data.store import Origin
from sgp.errors import SgpError
from sgp.graph import Graphs


@dataclass
class PreprocessStats:
    """What preprocessing changed or noticed, for the summary."""

    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by event, by split
    notes: list[str] = field(default_factory=list)
    read: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # if a reader filters

    def add(self, event: str, split: str = "all", count: SupportsInt = 1) -> None:
        if count:
            self.counts[event][split] += int(count)


@dataclass(frozen=True)
class ReaderOptions:
    """The settings that every reader shares, and the stats that it adds to."""

    store: Path
    images: Path | None = None  # where the user says the pictures are
    seed: int = 0
    stats: PreprocessStats = field(default_factory=PreprocessStats)


@dataclass(frozen=True)
class Source:
    """A data set as it was read. Its boxes and relations may still have the faults that `clean` mends."""

    splits: dict[str, Graphs]
    origin: Origin
    images: Path | None = None
    captions: Callable[[Set[str]], Iterable[str]] = lambda image_ids: ()  # streams those of the given images


def folder(path: Path | None, key: str) -> Path:
    """The folder that a setting names."""
    if path is None:
        raise SgpError(f"{key}=DIR is required")
    if not path.is_dir():
        raise SgpError(f"{key}={path} is not a folder")
    return path
