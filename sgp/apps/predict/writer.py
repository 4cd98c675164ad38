"""The output folder of `sgp predict`: a line and a drawing for each image, and a gallery to browse them."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from tqdm.contrib.logging import logging_redirect_tqdm

from sgp.apps.predict.drawings import Drawing
from sgp.apps.predict.inputs import CONFIG, DRAWINGS, GRAPHS, OUTPUT, PAGE, Input, Key
from sgp.apps.predict.pipeline import above
from sgp.data.graph_file import line_error
from sgp.errors import SgpError
from sgp.files import read_json, write_json, write_text
from sgp.graph import SceneGraph, Vocabulary
from sgp.identity import identity
from sgp.output_folder import OutputFolder
from sgp.progress import tqdm
from sgp.reporting.pages import render
from sgp.settings import typed

log = logging.getLogger(__name__)

MAX_NAME = 200  # bytes of an image's name that leave room for its drawing's suffixes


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

    def finished(self, *, resume: bool) -> set[Key]:
        """The images and frames that have a graph already. Call it once `folder` is claimed."""
        graphs, earlier = self.path / GRAPHS, self._earlier_config()
        if not earlier or not graphs.exists() or not graphs.stat().st_size:
            return set()
        if not resume:
            raise SgpError(f"{self.path} has graphs already: choose another run_dir, or go on with resume=true")
        for key, value in asdict(self.config).items():
            if earlier[key] != value:
                raise SgpError(f"cannot resume {self.path}: it was made with {key}={earlier[key]}, not {value}")
        return {(origin.file, origin.frame) for origin, _ in self._read()}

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
        graph, file = (replace(graph, image=source.frame.image), None) if source.frame else (graph, source.path)
        return Drawing(graph, file, self.path / name, self.config.top, self.config.min_score)

    def write(self, results: Iterable[str | Failure], expected: int) -> tuple[int, dict[str, str]]:
        """Append each line as it comes. Gives their number, and the cause for each file that failed.

        The gallery is written however the work ends.
        """
        count, failed = 0, {}
        write_json(self.path / CONFIG, asdict(self.config))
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

    def _earlier_config(self) -> dict[str, Any] | None:
        path = self.path / CONFIG
        return asdict(typed(PredictConfig, read_json(path), f"{path}: config")) if path.is_file() else None

    def _drawing_name(self, file: str, frame: int | None) -> str | None:
        """It keeps the image's suffix, so that 1.jpg and 1.png have one each. A video has a folder."""
        if self.config.drawings == "none":
            return None
        parts = file.split("/")
        if {"", ".", ".."} & set(parts) or max(len(part.encode()) for part in parts) > MAX_NAME:
            file = identity(file)
        return f"{DRAWINGS}/{file}{'' if frame is None else f'/{frame:06}'}.{self.config.drawings}"

    def _read(self) -> Iterator[tuple[Origin, SceneGraph]]:
        """The graphs written so far, once a line that a kill or a full disk left unfinished is dropped."""
        with (self.path / GRAPHS).open("rb+") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            file.seek(0)
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    yield msgspec.json.decode(line, type=Origin), SceneGraph.from_json(line.decode(), self.vocabulary)
                except (SgpError, ValueError, msgspec.DecodeError) as error:
                    raise line_error(self.path / GRAPHS, number, str(error)) from error

    def _write_gallery(self, failed: Mapping[str, str]) -> None:
        """The page holds the graphs as data, and its script shows a screenful at a time."""
        cards = (self._card(origin, graph) for origin, graph in self._read())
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
