"""Files in the graph format: JSON Lines, one image a line."""

import logging
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from sgp.data.vocabularies import UnknownNames
from sgp.errors import SgpError, first_few
from sgp.graph import NO_RELATION, Graphs, SceneGraph, Vocabulary
from sgp.graph_json import UnknownNameError

log = logging.getLogger(__name__)

MAX_LINE = 50_000_000  # characters
EXAMPLE = '{"image_id": 7, "file": "7.png", "entities": [{"box": [40, 20, 80, 60], "label": "cup"}], "relations": []}'

PlacedGraph = tuple[str, int, SceneGraph]  # its place in a file, for messages, and its image's index in a split


def read_graphs(
    path: Path, vocabulary: Vocabulary, *, relations: bool = True, drop_unknown: bool = False
) -> Iterator[tuple[int, SceneGraph]]:
    """Stream each line's number and graph, as `SceneGraph.from_json` reads it. Boxes alone keep their fields.

    Names outside the vocabulary are refused together, once the file has been read. With `drop_unknown` their index
    is ABSENT instead, and the caller drops them.
    """
    unknown, first_unknown = UnknownNames(vocabulary, drop=drop_unknown), 0
    # A bad byte becomes U+FFFD, so that it fails on its own line, if it matters at all.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
            if line.lstrip().startswith("[") or line.strip() == "{":
                raise line_error(path, number, f"the graph format has one JSON object on each line, such as {EXAMPLE}")
            if len(line) == MAX_LINE:
                raise line_error(path, number, f"longer than the limit of {MAX_LINE:,} characters")
            if line.isspace():
                continue
            try:
                graph = _graph(line, vocabulary, unknown, relations=relations)
            except SgpError as error:
                raise line_error(path, number, str(error)) from error
            first_unknown = first_unknown or (number if unknown else 0)
            if drop_unknown or not first_unknown:
                yield number, graph
    unknown.report(f"{path}, line {first_unknown}" + " and later" * (unknown.images > 1))


def graphs_by_id(path: Path, truth: Graphs, *, relations: bool, drop_unknown: bool) -> Iterator[PlacedGraph]:
    """Stream the graphs of the images of `truth`. Other images are counted and ignored."""
    index = {image_id: position for position, image_id in enumerate(truth.image_ids)}
    lines: dict[str, int] = {}
    for number, graph in read_graphs(path, truth.vocabulary, relations=relations, drop_unknown=drop_unknown):
        if not graph.image_id:
            raise line_error(path, number, "image_id is missing")
        if lines.setdefault(graph.image_id, number) != number:
            raise line_error(path, number, f"image {graph.image_id} is repeated from line {lines[graph.image_id]}")
        if graph.image_id in index:
            yield f"{path}, line {number}", index[graph.image_id], graph
    report_other_images(path, list(lines), index.keys(), truth.image_ids)


def report_other_images(path: Path, theirs: Sequence[str], matched: Container[str], ours: Sequence[str]) -> None:
    """Warn of a file's images that are not in the split, and refuse a file that has nothing else."""
    others = [name for name in theirs if name not in matched]
    if len(others) == len(theirs):
        raise SgpError(
            f"{path} has none of the split's images: its ids are {first_few(theirs, 3) or 'none'}, and the split's are "
            f"{first_few(ours, 3)}. Check split= and data.store="
        )
    if others:
        log.warning("%s: %d images are not in the split, and were ignored: %s", path, len(others), first_few(others))


def line_error(path: Path, number: int, cause: str) -> SgpError:
    return SgpError(f"{path}, line {number}: {cause}")


def _graph(line: str, vocabulary: Vocabulary, unknown: UnknownNames, *, relations: bool) -> SceneGraph:
    try:
        return SceneGraph.from_json(line, vocabulary, relations=relations, fields=not relations)
    except UnknownNameError:
        if f'"{NO_RELATION}"' in line:  # no vocabulary can hold it
            raise
        return unknown.translate(SceneGraph.from_json(line, relations=relations, fields=not relations))
