"""What `sgp predict` works on: the images and videos in a folder, with the user's boxes if there are any."""

import logging
import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec
from PIL.Image import Image

from sgp.apps.predict.live import Live
from sgp.apps.predict.video import Frame, is_video, read_frames
from sgp.data.external.box_files import BoxFile
from sgp.data.images import is_image_file, load_image
from sgp.errors import SgpError, first_few
from sgp.graph import SceneGraph, Vocabulary

log = logging.getLogger(__name__)

OUTPUT = ("prediction.json", "final.jsonl", "graphs.jsonl", "drawings", "index.html")
CONFIG, FINAL, GRAPHS, DRAWINGS, PAGE = OUTPUT
EVENTS = "events.csv"
Format = Literal["csv", "dot", "graphml", "coco"]
EXPORTS = {"csv": ("nodes.csv", "edges.csv"), "dot": ("dot",), "graphml": ("graphml",), "coco": ("coco.json",)}

Key = tuple[str, int | None]  # a file, and the number of its frame if it is a video


class Origin(msgspec.Struct):
    """What a line of the output says of where its image came from."""

    file: str = ""
    time: float | None = None
    frame: int | None = None

    @property
    def key(self) -> Key:
        return self.file, self.frame


@dataclass(frozen=True)
class Input:
    """A file, a camera or a stream; or one frame of it."""

    file: str  # its name in the output: relative to the folder, with forward slashes
    image_id: str
    path: Path | None  # None for a run that needs no pixels
    given: SceneGraph | None = None  # None: the detector finds the boxes
    frame: Frame | None = None
    problem: str | None = None  # why it cannot be read, if that is known before decoding
    live: Live | None = None

    @property
    def key(self) -> Key:
        return self.file, self.frame.number if self.frame else None

    @property
    def video(self) -> Path | None:
        return self.path if self.path and not self.problem and is_video(self.path) else None

    @property
    def source(self) -> Image | Path | None:
        """A frame, or a file that is not decoded yet."""
        if self.problem:
            raise SgpError(self.problem)
        return self.frame.image if self.frame else self.path

    def load(self) -> Image | None:
        """At its full size."""
        return load_image(source, upright=True) if isinstance(source := self.source, Path) else source


def find_inputs(
    images: Path | None, boxes: BoxFile | None, vocabulary: Vocabulary, size: tuple[int, int] | None = None
) -> list[Input]:
    """In order of name. With `boxes`, only the files that it has boxes for.

    Without `images`, all that `boxes` names, as images of this `size`.
    """
    if images is None:
        named = boxes.for_files(None, vocabulary, size) if boxes else {}
        return [Input(file, graph.image_id, None, graph) for file, graph in named.items()]
    paths = {images.name: images} if images.is_file() else _list(images)
    given: dict[str, SceneGraph | None] = {**boxes.for_files(paths, vocabulary)} if boxes else dict.fromkeys(paths)

    stems = {file: file.removesuffix(PurePosixPath(file).suffix) for file in given}
    uses = Counter(stems.values())
    ids = {file: stem if uses[stem] == 1 and stem not in given else file for file, stem in stems.items()}
    return [
        Input(file, (graph and graph.image_id) or ids[file], paths[file], graph, problem=_problem(file, paths, graph))
        for file, graph in given.items()
    ]


def with_frames(inputs: Iterable[Input], step: int, finished: Container[Key]) -> Iterator[Input]:
    """The inputs that are not finished, with each video replaced by its frames."""
    for each in inputs:
        frames = each.live.frames(step) if each.live else each.video and read_frames(each.video, step)
        if not frames:
            yield from [each] * (each.key not in finished)
            continue
        try:
            for frame in frames:
                if (each.file, frame.number) not in finished:
                    yield replace(each, image_id=f"{each.image_id}@{frame.number}", frame=frame)
        except SgpError as error:
            yield replace(each, problem=str(error))


def _problem(file: str, paths: dict[str, Path], given: SceneGraph | None) -> str | None:
    path = paths[file]
    if file.encode(errors="replace").decode() != file:
        return f"the name of {path} is not UTF-8, so {GRAPHS} cannot hold it: rename the file"
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where permission is denied)
        return f"the folder {path} cannot be listed: check its permissions"
    if given is not None and is_video(path):
        return f"{path} is a video, and boxes= is for images: leave it out, and the detector finds each frame's boxes"
    return None


def _list(images: Path) -> dict[str, Path]:
    if not images.is_dir():
        raise SgpError(f"images={images}: no such file or folder")
    found = {path.relative_to(images).as_posix(): path for path in _walk(images, frozenset())}
    if "." in found:
        raise SgpError(f"images={images}: the folder cannot be listed; check its permissions")
    paths = {file: path for file, path in found.items() if is_video(path) or is_image_file(path)}
    if others := [file for file in found if file not in paths]:
        log.info("Left out, as neither images nor videos (%d): %s", len(others), first_few(others))
    if not paths:
        raise SgpError(f"there are no images in {images}")
    return paths


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Files, and folders that cannot be listed. Links are followed, unless they lead in a circle.

    What an earlier prediction wrote is not its next input.
    """
    if (real := folder.resolve()) in above:
        return
    try:
        paths = sorted(folder.iterdir())
        output = sum(EXPORTS.values(), (*OUTPUT, EVENTS)) if (folder / CONFIG).is_file() else ()
    except OSError:
        yield folder
        return
    for path in paths:
        if path.name.startswith(".") or path.name in output:
            continue
        # These three never raise, so that a link to a forbidden place fails later, alone. A pipe would never end.
        if os.path.isdir(path):  # noqa: PTH112
            yield from _walk(path, above | {real})
        elif os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            yield path
