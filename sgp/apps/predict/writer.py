"""The output folder of `sgp predict`: each image's graphs and drawing, and a gallery to browse them."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from tqdm.contrib.logging import logging_redirect_tqdm

from sgp.apps.predict import exports
from sgp.apps.predict.drawings import KEPT_SIDE, Drawing
from sgp.apps.predict.inputs import (
    CONFIG,
    DRAWINGS,
    EVENTS,
    EXPORTS,
    FINAL,
    GRAPHS,
    OUTPUT,
    PAGE,
    Format,
    Input,
    Key,
    Origin,
)
from sgp.apps.predict.pipeline import above
from sgp.apps.predict.tracking import Event
from sgp.checksums import checksums
from sgp.data.graph_file import line_error
from sgp.data.images import image_size
from sgp.errors import SgpError
from sgp.files import atomic, read_json, write_json, write_rows, write_text
from sgp.graph import SceneGraph, Vocabulary
from sgp.identity import identity
from sgp.output_folder import OutputFolder
from sgp.progress import tqdm
from sgp.reporting.pages import render
from sgp.settings import typed

log = logging.getLogger(__name__)

MAX_NAME = 200  # bytes of an image's name that leave room for its drawing's suffixes
INPUTS = ".prediction-inputs.json"  # by file, the identity of the input that its graphs were made from
CHECKSUMS = ".prediction-checksums.npz"
BY_IMAGE = {"dot": exports.write_dot, "graphml": exports.write_graphml}


@dataclass(frozen=True)
class PredictConfig:
    """The content of prediction.json: all that must be the same for a folder's graphs to belong together."""

    model: str
    backbone: str
    # The user's own words change the weights too, and come first, so that a refusal names them.
    labels: tuple[str, ...] = field(default=(), kw_only=True)
    predicates: tuple[str, ...] = field(default=(), kw_only=True)
    weights: str
    images: str | None
    boxes: str | None
    detector: dict[str, Any] | None
    debias: float
    drawings: str  # a suffix, or "none"
    top: int
    min_score: float | None = None
    frame_step: int = 30
    image_size: tuple[int, int] | None = None
    tde: bool = False
    masks: str = "none"
    calibration: str = ""  # its identity
    format: tuple[Format, ...] = ()  # the one setting that a resumed job may add to
    track: bool = False

    @property
    def is_debiased(self) -> bool:
        return bool(self.debias or self.tde)


@dataclass(frozen=True)
class Failure:
    file: str
    cause: str


class Lines(NamedTuple):
    """One image in final.jsonl and in graphs.jsonl."""

    final: str
    whole: str


@dataclass(frozen=True)
class PredictionWriter:
    path: Path
    config: PredictConfig
    vocabulary: Vocabulary

    @property
    def folder(self) -> OutputFolder:
        """The files are written in place, and count as sgp's wherever prediction.json says that it wrote them."""

        def written(_: Path) -> list[str]:
            earlier = self._earlier_config()
            names = _output(earlier["format"], earlier["track"]) if earlier else []
            return [name for name in names if name != FINAL or earlier["calibration"]]

        return OutputFolder(self.path, ".prediction-files.json", written)

    @property
    def formats(self) -> list[Format]:
        """With those that the folder has already, which must not go stale."""
        return list(dict.fromkeys([*self._earlier_config().get("format", ()), *self.config.format]))

    @property
    def output(self) -> list[str]:
        return _output(self.formats, self.config.track)

    @property
    def contents(self) -> list[str]:
        return [name for name in self.output if name != CONFIG and (self.path / name).exists()]

    def start(self, inputs: Sequence[Input], *, resume: bool) -> set[Key]:
        """Remove the graphs of inputs that have changed or gone. Gives the images and frames that still have one.

        Call it once `folder` is claimed.
        """
        graphs, record = self.path / GRAPHS, self.path / INPUTS
        has_graphs = graphs.exists() and graphs.stat().st_size > 0
        if has_graphs:
            self._check_resumable(resume=resume)
        before = typed(dict[str, str], read_json(record), str(record)) if has_graphs and record.exists() else {}
        now = _identities(inputs, self.path / CHECKSUMS)
        unlisted = tuple(f"{each.file}/" for each in inputs if each.problem)  # their files may well be there
        now |= {file: name for file, name in before.items() if file.startswith(unlisted)}

        write_json(self.path / CONFIG, asdict(self.config) | {"format": self.formats})
        there = [{origin.key for _, origin, _ in self._read(name)} if has_graphs else set() for name in (FINAL, GRAPHS)]
        kept = {key for key in there[0] & there[1] if key[0] in now and now[key[0]] == before.get(key[0])}
        for key in (stale := (there[0] | there[1]) - kept):
            self._remove_files_of(key)
        for name in (FINAL, GRAPHS):
            with atomic(self.path / name) as scratch, scratch.open("wb") as file:
                file.writelines(line for line, origin, _ in (self._read(name) if kept else ()) if origin.key in kept)
        write_json(record, now)  # last, so that a kill never leaves an old graph under a new identity
        if has_graphs:
            cause = "whose input has changed or gone" if before else "since the folder does not record their inputs"
            log.info("%s: %d graphs are kept, and %d removed %s", self.path, len(kept), len(stale), cause)
        return kept

    def lines(self, source: Input, graph: SceneGraph, final: SceneGraph) -> Lines:
        return Lines(_line(source, final), _line(source, above(graph, self.config.min_score or 0)))

    def drawing(self, source: Input, graph: SceneGraph) -> Drawing | None:
        if not (name := self._drawing_name(source.key)):
            return None
        if source.frame:
            graph = replace(graph, image=source.frame.image.reduce(min(source.frame.image.size) // KEPT_SIDE or 1))
        file = None if source.frame else source.path
        return Drawing(graph, file, self.path / name, self.config.top)

    def write(self, results: Iterable[Lines | Failure], expected: int | None) -> tuple[int, dict[str, str]]:
        """Append each line as it comes. Gives their number, and the cause for each file that failed.

        The gallery is written however the work ends.
        """
        count, failed = 0, {}
        try:
            with (
                (self.path / FINAL).open("ab") as finals,
                (self.path / GRAPHS).open("ab") as graphs,
                logging_redirect_tqdm([logging.getLogger("sgp")]),
            ):
                # No `delay`: a warning would draw the bar early, and tqdm would then leave it on the line.
                for result in tqdm(results, "predict", expected, leave=False, unit="image"):
                    if isinstance(result, Failure):
                        name, cause = (text.encode(errors="replace").decode() for text in (result.file, result.cause))
                        failed[name] = cause
                        log.warning("%s", cause)
                    else:
                        for file, line in ((finals, result.final), (graphs, result.whole)):
                            file.write(f"{line}\n".encode())
                            file.flush()
                        count += 1
        finally:
            self._write_gallery(failed)
        return count, failed

    @contextmanager
    def events(self) -> Iterator[Callable[[Iterable[Event]], None]]:
        """A function that adds rows to events.csv at once, for a program that follows it."""
        with (self.path / EVENTS).open("w", encoding="utf-8", newline="", buffering=1) as file:
            write_rows(file, [Event._fields])
            yield partial(write_rows, file)

    def export(self, inputs: Sequence[Input]) -> None:
        """Write the final graphs in the other formats."""
        for kind in self.formats:
            paths = [self.path / name for name in EXPORTS[kind]]
            if kind == "csv":
                exports.write_tables(paths[0], paths[1], self._finals)
            elif kind == "coco":
                exports.write_coco(paths[0], self.still_images(inputs), self.vocabulary)
            else:
                for origin, graph in tqdm(self._finals(), kind, unit="image", leave=False, delay=1):
                    BY_IMAGE[kind](self.path / _name_in(kind, origin.key, kind), graph)

    def still_images(self, inputs: Sequence[Input]) -> Iterator[SceneGraph]:
        """The final graphs with their images' sizes, for tools that need a file for each, which a frame lacks."""
        stills = {each.file: each for each in inputs if not (each.video or each.live)}
        if len(stills) < len(inputs):
            log.warning("Videos are left out of COCO files and Label Studio's tasks", extra={"once": True})
        for _, graph in self._finals():
            if each := stills.get(graph.file):
                yield replace(graph, size=image_size(each.path, upright=True) if each.path else self.config.image_size)

    def _earlier_config(self) -> dict[str, Any]:
        path = self.path / CONFIG
        return asdict(typed(PredictConfig, read_json(path), f"{path}: config")) if path.is_file() else {}

    def _check_resumable(self, *, resume: bool) -> None:
        # A folder without a record of its inputs names the networks in another way, and none of its graphs is kept.
        earlier, unchecked = self._earlier_config(), ["format"]
        unchecked += [] if (self.path / INPUTS).exists() else ["weights", "detector", "calibration", "top"]
        for key, value in asdict(self.config).items():
            if key not in unchecked and earlier[key] != value:
                difference = f"it was made with {key}={earlier[key]}, not {value}"
                raise SgpError(f"{self.path} has graphs already, and {difference}: choose another run_dir")
        if not resume:
            raise SgpError(f"{self.path} has graphs already: choose another run_dir, or go on with resume=true")

    def _remove_files_of(self, key: Key) -> None:
        """With the folders that this leaves empty."""
        exported = [_name_in(kind, key, kind) for kind in self.formats if kind in BY_IMAGE]
        for name in filter(None, [self._drawing_name(key), *exported]):
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs((self.path / name).parent)

    def _drawing_name(self, key: Key) -> str | None:
        return None if self.config.drawings == "none" else _name_in(DRAWINGS, key, self.config.drawings)

    def _read(self, name: str, *, fields: bool = False) -> Iterator[tuple[bytes, Origin, SceneGraph]]:
        """The lines written so far, less one that a kill or a full disk left unfinished."""
        if not (self.path / name).exists():
            return
        with (self.path / name).open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.isspace() or not line.endswith(b"\n"):
                    continue
                try:
                    origin = msgspec.json.decode(line, type=Origin)
                    yield line, origin, SceneGraph.from_json(line.decode(), self.vocabulary, fields=fields)
                except (SgpError, ValueError, msgspec.DecodeError) as error:
                    raise line_error(self.path / name, number, str(error)) from error

    def _finals(self) -> Iterator[tuple[Origin, SceneGraph]]:
        return ((origin, graph) for _, origin, graph in self._read(FINAL, fields=True))

    def _write_gallery(self, failed: Mapping[str, str]) -> None:
        """The page holds the graphs as data, and its script shows a screenful at a time."""
        cards = (self._card(origin, graph) for _, origin, graph in self._read(FINAL))
        page = render("prediction.html", config=self.config, vocabulary=self.vocabulary, cards=cards, failed=failed)
        write_text(self.path / PAGE, page)

    def _card(self, origin: Origin, graph: SceneGraph) -> dict[str, Any]:
        rows, drawing = graph.leading_rows(self.config.top), self._drawing_name(origin.key)
        scores = graph.triple_scores()[rows].round(3).tolist()
        return {
            "file": origin.file,
            **({} if origin.frame is None else {"time": origin.time, "frame": origin.frame}),
            "drawing": drawing and quote(drawing),
            "labels": graph.labels.tolist(),
            "relations": [[*row, score] for row, score in zip(graph.relations[rows].tolist(), scores, strict=True)],
        }


def _output(formats: Iterable[Format], track: bool) -> list[str]:
    return [*OUTPUT, *[EVENTS] * track, *(name for kind in formats for name in EXPORTS[kind])]


def _line(source: Input, graph: SceneGraph) -> str:
    """In the graph format. A video's frame has `time` and `frame` beside `file`."""
    line = replace(graph, file=source.file, image_id=source.image_id).to_json()
    if not source.frame:
        return line
    origin = {"image_id": None, "file": None, "time": source.frame.time, "frame": source.frame.number}
    return json.dumps(origin | json.loads(line), ensure_ascii=False)


def _name_in(folder: str, key: Key, suffix: str) -> str:
    """It keeps the image's suffix, so that 1.jpg and 1.png have one each. A video has a folder."""
    file, frame = key
    parts = file.split("/")
    if {"", ".", ".."} & set(parts) or max(len(part.encode()) for part in parts) > MAX_NAME:
        file = identity(file)
    return f"{folder}/{file}{'' if frame is None else f'/{frame:06}'}.{suffix}"


def _identities(inputs: Sequence[Input], index: Path) -> dict[str, str]:
    """By file, a name for all that its graphs depend on besides the settings."""
    usable = [each for each in inputs if not each.problem]
    contents = checksums([each.path if each.path and os.access(each.path, os.R_OK) else None for each in usable], index)
    return {
        each.file: identity(content, each.image_id, each.given and each.given.to_json())
        for each, content in zip(usable, contents.tolist(), strict=True)
    }
