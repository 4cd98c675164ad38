"""What there is to predict: the pictures in a folder, each with the user's boxes if there is a file of them."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sgp.data.graph_file import line_error, read_graphs
from sgp.errors import SgpError, first_few
from sgp.graph import SceneGraph, Vocabulary

log = logging.getLogger(__name__)

SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")  # passed over, as are names that begin with a dot
RECIPE, GRAPHS, DRAWINGS, PAGE = OUTPUT = ("prediction.json", "graphs.jsonl", "drawings", "index.html")


@dataclass(frozen=True)
class Photo:
    file: str  # its name in the output: relative to the folder, with forward slashes
    image_id: str
    path: Path | None  # None for a run that needs no pixels
    given: SceneGraph | None  # None: the detector finds the boxes


def find_photos(images: Path | None, boxes: Path | None, vocabulary: Vocabulary) -> list[Photo]:
    """In order of name. With `boxes`, only the pictures that it has a line for; without `images`, every line."""
    lines = {} if boxes is None else _read_boxes(boxes, vocabulary)
    if images is None:
        return [Photo(graph.file, graph.image_id, None, graph) for graph in lines.values()]
    paths = {file: path for file, path in _list(images).items() if not (boxes and path.resolve() == boxes.resolve())}
    if not paths:
        raise SgpError(f"there are no pictures in {images}")
    given: dict[str, SceneGraph | None] = dict.fromkeys(paths) if boxes is None else {**_match(paths, lines, boxes)}

    stems = {file: file.removesuffix(PurePosixPath(file).suffix) for file in given}
    uses = Counter(stems.values())
    ids = {file: stem if uses[stem] == 1 and stem not in given else file for file, stem in stems.items()}
    return [Photo(file, (graph and graph.image_id) or ids[file], paths[file], graph) for file, graph in given.items()]


def _list(images: Path) -> dict[str, Path]:
    if images.is_file():
        return {images.name: images}
    if not images.is_dir():
        raise SgpError(f"images={images}: no such file or folder")
    return {path.relative_to(images).as_posix(): path for path in _walk(images, frozenset())}


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, unless they lead in a circle. What an earlier prediction wrote is not its next input."""
    if (real := folder.resolve()) in above:
        return
    output = OUTPUT if (folder / RECIPE).is_file() else ()
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in SYSTEM_FILES or path.name in output:
            continue
        if path.is_dir():
            yield from _walk(path, above | {real})
        elif path.is_file() or not path.exists():  # a broken link is reported later; a pipe would never end
            yield path


def _read_boxes(path: Path, vocabulary: Vocabulary) -> dict[str, SceneGraph]:
    if not path.exists() or path.is_dir():
        raise SgpError(f"boxes={path} is not a file")
    numbers: dict[str, int] = {}
    lines = {}
    for number, graph in read_graphs(path, vocabulary, relations=False):
        if not graph.file.strip():
            raise line_error(path, number, "file is missing; it names the picture that the boxes belong to")
        if numbers.setdefault(key := _key(graph.file), number) != number:
            raise line_error(path, number, f"{graph.file} is repeated from line {numbers[key]}")
        lines[key] = graph
    if not lines:
        raise SgpError(f"boxes={path} is empty")
    return lines


def _match(paths: dict[str, Path], lines: dict[str, SceneGraph], boxes: Path) -> dict[str, SceneGraph]:
    """A line may name its picture from the folder, or from any folder above that. The fullest name wins."""
    names, keys = {_key(file) for file in paths}, {}
    for file, path in paths.items():
        parts = PurePosixPath(_key(os.path.abspath(path))).parts  # noqa: PTH100 (resolving would follow links)
        fuller = (str(PurePosixPath(*parts[start:])) for start in range(len(parts) - file.count("/") - 1))
        key = next((name for name in fuller if name in lines and name not in names), _key(file))
        if key in lines:
            keys[file] = key
    if not keys:
        raise SgpError(
            f"{boxes} has boxes for none of the pictures: its files are {first_few(lines, 3)}, and the pictures are "
            f"{first_few(paths, 3)}"
        )
    if without := [file for file in paths if file not in keys]:
        log.warning("%d files have no line in %s, and are left out: %s", len(without), boxes, first_few(without))
    if unused := sorted(lines.keys() - keys.values()):
        log.warning("%d lines of %s name no picture, and are left out: %s", len(unused), boxes, first_few(unused))
    return {file: lines[key] for file, key in keys.items()}


def _key(file: str) -> str:
    """The same for a name however a system spells its slashes and accents."""
    return str(PurePosixPath(unicodedata.normalize("NFC", file.strip()).replace("\\", "/")))
