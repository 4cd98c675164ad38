"""Files in the graph format: JSON Lines, one image a line."""

from collections.abc import Iterator
from pathlib import Path

from sgp.errors import SgpError
from sgp.graph import SceneGraph, Vocabulary

MAX_LINE = 50_000_000  # characters


def read_graphs(path: Path, vocabulary: Vocabulary, *, relations: bool = True) -> Iterator[tuple[int, SceneGraph]]:
    """Stream each line's number and graph, as `SceneGraph.from_json` reads it."""
    # A bad byte becomes U+FFFD, so that it fails on its own line, if it matters at all.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if len(line) == MAX_LINE:
                raise line_error(path, number, f"longer than the limit of {MAX_LINE:,} characters")
            if line.isspace():
                continue
            try:
                graph = SceneGraph.from_json(line, vocabulary, relations=relations)
            except SgpError as error:
                raise line_error(path, number, str(error)) from error
            yield number, graph


def line_error(path: Path, number: int, cause: str) -> SgpError:
    return SgpError(f"{path}, line {number}: {cause}")
