"""The output folder of `sgp predict`: a line and a drawing for each image, and a gallery to browse them."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from tqdm.contrib.logging import logging_redirect_tqdm

from sgp.apps.predict.drawings import KEPT_SIDE, Drawing
from sgp.apps.predict.inputs import CONFIG, DRAWINGS, GRAPHS, OUTPUT, PAGE, Input, Key
from sgp.apps.predict.pipeline import above
from sgp.checksums import checksums
from sgp.data.graph_file import line_error
from sgp.errors import SgpError
from sgp.files import atomic, read_json, write_json, write_text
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


@dataclass(frozen=True)
class PredictConfig:
    """The content of prediction.json: all that must be the same for a folder's graphs to belong together."""

    model: str
    backbone: str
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


@dataclass(frozen=True)
class Failure:
    file: str
    cause: str


class Origin(msgspec.Struct):
    """What a line says of where its image came from."""

    file: str = ""
    time: float | None = None
    frame: int | None = None


@dataclass(frozen=True)
class PredictionWriter:
    path: Path
    config: PredictConfig
    vocabulary: Vocabulary

    @property
    def folder(self) -> OutputFolder:
        """The files are written in place, and count as sgp's wherever prediction.json is sgp's."""
        return OutputFolder(self.path, ".prediction-files.json", lambda _: OUTPUT if self._earlier_config() else ())

    @property
    def contents(self) -> list[str]:
        return [name for name in (GRAPHS, DRAWINGS, PAGE) if (self.path / name).exists()]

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

        write_json(self.path / CONFIG, asdict(self.config))
        kept, stale = set(), 0
        with atomic(graphs) as scratch, scratch.open("wb") as file:
            for line, origin, _ in self._read() if has_graphs else ():
                if origin.file in now and now[origin.file] == before.get(origin.file):
                    kept.add((origin.file, origin.frame))
                    file.write(line)
                else:
                    stale += 1
                    self._remove_drawing(origin)
        write_json(record, now)  # last, so that a kill never leaves an old graph under a new identity
        if has_graphs:
            cause = "whose input has changed or gone" if before else "since the folder does not record their inputs"
            log.info("%s: %d graphs are kept, and %d removed %s", self.path, len(kept), stale, cause)
        return kept

    def line(self, source: Input, graph: SceneGraph) -> str:
        """In the graph format. A video's frame has `time` and `frame` beside `file`."""
        graph = above(graph, self.config.min_score or 0)
        line = replace(graph, file=source.file, image_id=source.image_id).to_json()
        if not source.frame:
            return line
        origin = {"image_id": None, "file": None, "time": source.frame.time, "frame": source.frame.number}
        return json.dumps(origin | json.loads(line), ensure_ascii=False)

    def drawing(self, source: Input, graph: SceneGraph) -> Drawing | None:
        if not (name := self._drawing_name(*source.key)):
            return None
        if source.frame:
            graph = replace(graph, image=source.frame.image.reduce(min(source.frame.image.size) // KEPT_SIDE or 1))
        file = None if source.frame else source.path
        return Drawing(graph, file, self.path / name, self.config.top, self.config.min_score)

    def write(self, results: Iterable[str | Failure], expected: int) -> tuple[int, dict[str, str]]:
        """Append each line as it comes. Gives their number, and the cause for each file that failed.

        The gallery is written however the work ends.
        """
        count, failed = 0, {}
        try:
            with (self.path / GRAPHS).open("ab") as file, logging_redirect_tqdm([logging.getLogger("sgp")]):
                # No `delay`: a warning would draw the bar early, and tqdm would then leave it on the line.
                for result in tqdm(results, "predict", expected, leave=False, unit="image"):
                    if isinstance(result, Failure):
                        name, cause = (text.encode(errors="replace").decode() for text in (result.file, result.cause))
                        failed[name] = cause
                        log.warning("%s", cause)
                    else:
                        file.write(f"{result}\n".encode())
                        file.flush()
                        count += 1
        finally:
            self._write_gallery(failed)
        return count, failed

    def _earlier_config(self) -> dict[str, Any]:
        path = self.path / CONFIG
        return asdict(typed(PredictConfig, read_json(path), f"{path}: config")) if path.is_file() else {}

    def _check_resumable(self, *, resume: bool) -> None:
        if not resume:
            raise SgpError(f"{self.path} has graphs already: choose another run_dir, or go on with resume=true")
        # A folder without a record of its inputs names the networks in another way, and none of its graphs is kept.
        earlier, unchecked = self._earlier_config(), () if (self.path / INPUTS).exists() else ("weights", "detector")
        for key, value in asdict(self.config).items():
            if key not in unchecked and earlier[key] != value:
                raise SgpError(f"cannot resume {self.path}: it was made with {key}={earlier[key]}, not {value}")

    def _remove_drawing(self, origin: Origin) -> None:
        """With the folders that this leaves empty."""
        if name := self._drawing_name(origin.file, origin.frame):
            (self.path / name).unlink(missing_ok=True)
            with suppress(OSError):
                os.removedirs((self.path / name).parent)

    def _drawing_name(self, file: str, frame: int | None) -> str | None:
        """It keeps the image's suffix, so that 1.jpg and 1.png have one each. A video has a folder."""
        if self.config.drawings == "none":
            return None
        parts = file.split("/")
        if {"", ".", ".."} & set(parts) or max(len(part.encode()) for part in parts) > MAX_NAME:
            file = identity(file)
        return f"{DRAWINGS}/{file}{'' if frame is None else f'/{frame:06}'}.{self.config.drawings}"

    def _read(self) -> Iterator[tuple[bytes, Origin, SceneGraph]]:
        """The lines written so far, less one that a kill or a full disk left unfinished."""
        with (self.path / GRAPHS).open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.isspace() or not line.endswith(b"\n"):
                    continue
                try:
                    origin = msgspec.json.decode(line, type=Origin)
                    yield line, origin, SceneGraph.from_json(line.decode(), self.vocabulary)
                except (SgpError, ValueError, msgspec.DecodeError) as error:
                    raise line_error(self.path / GRAPHS, number, str(error)) from error

    def _write_gallery(self, failed: Mapping[str, str]) -> None:
        """The page holds the graphs as data, and its script shows a screenful at a time."""
        cards = (self._card(origin, graph) for _, origin, graph in self._read())
        page = render("prediction.html", config=self.config, vocabulary=self.vocabulary, cards=cards, failed=failed)
        write_text(self.path / PAGE, page)

    def _card(self, origin: Origin, graph: SceneGraph) -> dict[str, Any]:
        rows, drawing = graph.leading_rows(self.config.top), self._drawing_name(origin.file, origin.frame)
        scores = graph.triple_scores()[rows].round(3).tolist()
        return {
            "file": origin.file,
            **({} if origin.frame is None else {"time": origin.time, "frame": origin.frame}),
            "drawing": drawing and quote(drawing),
            "labels": graph.labels.tolist(),
            "relations": [[*row, score] for row, score in zip(graph.relations[rows].tolist(), scores, strict=True)],
        }


def _identities(inputs: Sequence[Input], index: Path) -> dict[str, str]:
    """By file, a name for all that its graphs depend on besides the settings."""
    usable = [each for each in inputs if not each.problem]
    contents = checksums([each.path if each.path and os.access(each.path, os.R_OK) else None for each in usable], index)
    return {
        each.file: identity(content, each.image_id, each.given and each.given.to_json())
        for each, content in zip(usable, contents.tolist(), strict=True)
    }
