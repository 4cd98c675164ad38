"""What a reader is given and what it returns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, SupportsInt

from pydantic import Field, PositiveInt, SkipValidation

from sgp.data.store import Origin
from sgp.errors import SgpError
from sgp.graph import Graphs
from sgp.settings import UserPath

Share = Annotated[float, Field(gt=0, lt=1)]


@dataclass
class PreprocessStats:
    """What preprocessing changed or noticed, for the summary."""

    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by event, by split
    notes: list[str] = field(default_factory=list)
    read: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # if a reader filters
    losses: dict[str, str] = field(default_factory=dict)  # the events that lose relations, each with its likely cause

    def add(self, event: str, split: str = "all", count: SupportsInt = 1) -> None:
        if count:
            self.counts[event][split] += int(count)

    def lose_relations(self, event: str, split: str, count: SupportsInt, cause: str) -> None:
        """Count relations that are dropped for a fault, not by the user's choice. Too many stop preprocessing."""
        self.add(event, split, count)
        if count:
            self.losses[event] = cause


@dataclass(frozen=True)
class ReaderOptions:
    """The settings that every reader shares, and the stats that it adds to."""

    store: UserPath
    images: UserPath | None = None  # where the user says the images are
    seed: int = 0
    test: Share | None = None  # the share of images for a test split, if the source has none
    limit: PositiveInt | None = None  # of the images in each split
    published: bool | None = None  # in place of `Source.published`
    splits_from: UserPath | None = None  # an earlier store, whose images keep their splits
    force: bool = False  # go on although the source seems to be misread
    stats: SkipValidation[PreprocessStats] = field(default_factory=PreprocessStats)


@dataclass(frozen=True)
class Advice:
    """What to tell the user of one format when its data looks misread."""

    boxes: str = "Check the order and the units of the boxes' four numbers"
    relations: str = "Check how the relations refer to their boxes"
    no_relations: str = "it needs a relation between two boxes of one image"


@dataclass(frozen=True)
class Source:
    """A data set as it was read. Its boxes and relations may still have the faults that `sanitize` repairs."""

    splits: dict[str, Graphs]
    origin: Origin
    images: Path | None = None
    captions: Callable[[Set[str]], Iterable[str]] = lambda image_ids: ()  # streams those of the given images
    advice: Advice = field(default_factory=Advice)
    may_be_corners: bool = False  # the boxes were read as sizes, but every one would be valid as two corners
    published: bool = False  # a benchmark, whose splits stay as they are: its images are not searched for copies
    drafted: Set[str] = frozenset()  # the files whose annotation began as a model's prediction


def folder(path: Path | None, key: str) -> Path:
    """The folder that a setting names."""
    if path is None:
        raise SgpError(f"{key}=DIR is required")
    if not path.is_dir():
        raise SgpError(f"{key}={path} is not a folder")
    return path
