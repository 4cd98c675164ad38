"""What a search found, and its table."""

from collections.abc import Iterator
from dataclasses import dataclass

from tabulate import tabulate

from sgp.apps.search.matching import Match


@dataclass(frozen=True)
class SearchResults:
    """The matches, best first. It can be indexed and iterated as their list."""

    query: str
    pattern: str  # how the query was read
    notes: list[str]  # on each word that was replaced, ignored or not found
    matches: list[Match]
    total: int  # graphs that match, including those past `top`
    searched: int

    def __len__(self) -> int:
        return len(self.matches)

    def __getitem__(self, index: int) -> Match:
        return self.matches[index]

    def __iter__(self) -> Iterator[Match]:
        return iter(self.matches)

    @property
    def summary(self) -> str:
        shown = f"; the best {len(self):,} are shown" if len(self) < self.total else ""
        return f"{self.total:,} of {self.searched:,} graphs match{shown}"

    def __str__(self) -> str:
        lines = [f"Read as: {self.pattern}", *(f"  {note}" for note in self.notes)]
        if self.matches:
            video = any(match.time is not None for match in self)
            header = ["score", "file", *(["time", "frame"] if video else []), "match"]
            rows = [
                [f"{m.score:.3f}", m.file or m.image_id, *([clock(m.time), m.frame] if video else []), m.text]
                for m in self
            ]
            lines += ["", tabulate(rows, header, disable_numparse=True), ""]
        return "\n".join([*lines, self.summary])


def clock(seconds: float | None) -> str:
    """Minutes and seconds, as in 61:07.50."""
    return "" if seconds is None else "{:.0f}:{:05.2f}".format(*divmod(round(seconds, 2), 60))
