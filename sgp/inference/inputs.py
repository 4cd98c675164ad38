"""What there is to predict: the pictures in a folder, each with the user's boxes if there is a file of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sgp.data.box_files import BoxFile
from sgp.errors import SgpError
from sgp.graph import SceneGraph, Vocabulary

SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")  # passed over, as are names that begin with a dot
RECIPE, GRAPHS, DRAWINGS, PAGE = OUTPUT = ("prediction.json", "graphs.jsonl", "drawings", "index.html")


@dataclass(frozen=True)
class Photo:
    file: str  # its name in the output: relative to the folder, with forward slashes
    image_id: str
    path: Path | None  # None for a run that needs no pixels
    given: SceneGraph | None  # None: the detector finds the boxes


def find_photos(images: Path | None, boxes: BoxFile | None, vocabulary: Vocabulary) -> list[Photo]:
    """In order of name. With `boxes`, only the images that it has boxes for; without `images`, all that it names."""
    if images is None:
        named = boxes.for_files(None, vocabulary) if boxes else {}
        return [Photo(file, graph.image_id, None, graph) for file, graph in named.items()]
    paths = {file: path for file, path in _list(images).items() if not (boxes and boxes.is_made_of(path))}
    if not paths:
        raise SgpError(f"there are no pictures in {images}")
    given: dict[str, SceneGraph | None] = {**boxes.for_files(paths, vocabulary)} if boxes else dict.fromkeys(paths)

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
