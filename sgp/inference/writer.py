"""The output folder of `sgp predict`: a line and a drawing for each picture, and a page to browse them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from sgp.data.graph_file import read_graphs
from sgp.data.images import load_image
from sgp.data.loader import prefetch
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.files import digest, read_json, write_json, write_text
from sgp.graph import SceneGraph, Vocabulary
from sgp.inference.inputs import DRAWINGS, GRAPHS, OUTPUT, PAGE, RECIPE, Photo
from sgp.inference.pipeline import Pipeline
from sgp.reporting.drawing.content import entity_names
from sgp.reporting.pages import render
from sgp.settings import typed

log = logging.getLogger(__name__)

MAX_NAME = 200  # bytes of a picture's name that leave room for its drawing's suffixes
MAX_AHEAD = 4  # pictures that are decoded ahead of the model, each at its full size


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


@dataclass(frozen=True)
class PredictionWriter:
    path: Path
    recipe: PredictConfig
    vocabulary: Vocabulary

    @property
    def contents(self) -> list[str]:
        return [name for name in (GRAPHS, DRAWINGS, PAGE) if (self.path / name).exists()]

    def finished(self, *, resume: bool) -> set[str]:
        """The files that have a graph already. Refuses a folder in which anything would be overwritten."""
        graphs, ours = self.path / GRAPHS, (self.path / RECIPE).is_file()
        if self.path.exists() and not self.path.is_dir():
            raise SgpError(f"run_dir={self.path} is a file")
        if not ours and (found := [name for name in OUTPUT if (self.path / name).exists()]):
            raise SgpError(f"{self.path} has {found[0]} already: choose another run_dir")
        if not ours:
            return set()
        earlier = asdict(typed(PredictConfig, read_json(self.path / RECIPE), f"{self.path / RECIPE}: recipe"))
        if not graphs.exists() or not graphs.stat().st_size:
            return set()
        if not resume:
            raise SgpError(f"{self.path} has graphs already: choose another run_dir, or go on with resume=true")
        for key, value in asdict(self.recipe).items():
            if earlier[key] != value:
                raise SgpError(f"cannot resume {self.path}: it was made with {key}={earlier[key]}, not {value}")
        return {graph.file for graph in self._graphs()}

    def fill(self, photos: Sequence[Photo], pipeline: Pipeline, runtime: Runtime) -> dict[str, str]:
        """Add the photos' graphs, and give the cause for each file that failed. Every process must call this.

        A line is written as soon as its drawing is, and the page is written however the work ends.
        """

        def work(share: Sequence[Photo]) -> Iterator[str | SgpError]:
            for photo, image in zip(share, prefetch(_open, share, min(runtime.workers, MAX_AHEAD)), strict=True):
                yield image if isinstance(image, SgpError) else self._predict(photo, image, pipeline)

        failed: dict[str, str] = {}
        results = runtime.share_out(photos, work)
        if not runtime.is_main:
            list(results)
            return failed
        write_json(self.path / RECIPE, asdict(self.recipe))
        try:
            with (self.path / GRAPHS).open("ab") as file, logging_redirect_tqdm([logging.getLogger("sgp")]):
                # No `delay`: a warning would draw the bar early, and tqdm would then leave it on the line.
                for photo, result in tqdm(results, "predict", len(photos), leave=False, unit="image"):
                    if isinstance(result, SgpError):
                        name, cause = (text.encode(errors="replace").decode() for text in (photo.file, str(result)))
                        failed[name] = cause
                        log.warning("%s", cause)
                    else:
                        file.write(f"{result}\n".encode())
                        file.flush()
        finally:
            cards = map(self._card, self._graphs())
            write_text(self.path / PAGE, render("prediction.html", recipe=self.recipe, cards=cards, failed=failed))
        return failed

    def _predict(self, photo: Photo, image: Image.Image | None, pipeline: Pipeline) -> str:
        """Save the drawing, and give the line."""
        graph = replace(
            pipeline(image and [image], photo.given and [photo.given], self.recipe.debias)[0],
            file=photo.file,
            image_id=photo.image_id,
        )
        if drawing := self._drawing(photo.file):
            replace(graph, image=image).draw(self.path / drawing, top=self.recipe.top).clear()  # frees its pixels now
        return graph.to_json()

    def _drawing(self, file: str) -> str | None:
        """It keeps the picture's suffix, so that 1.jpg and 1.png have one each."""
        if self.recipe.drawings == "none":
            return None
        parts = file.split("/")
        if {"", ".", ".."} & set(parts) or max(len(part.encode()) for part in parts) > MAX_NAME:
            file = digest(file)
        return f"{DRAWINGS}/{file}.{self.recipe.drawings}"

    def _graphs(self) -> Iterator[SceneGraph]:
        """Those written so far, once a line that a kill or a full disk left unfinished is dropped."""
        with (self.path / GRAPHS).open("rb+") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        return (graph for _, graph in read_graphs(self.path / GRAPHS, self.vocabulary))

    def _card(self, graph: SceneGraph) -> dict[str, Any]:
        names, rows, drawing = entity_names(graph), graph.leading_rows(self.recipe.top), self._drawing(graph.file)
        scores = graph.triple_scores()[rows]
        return {
            "file": graph.file,
            "drawing": drawing and quote(drawing),
            "boxes": len(names),
            "triples": [
                (names[s], self.vocabulary.predicates[p], names[o], score)
                for (s, o, p), score in zip(graph.relations[rows].tolist(), scores.tolist(), strict=True)
            ],
            "words": "|".join([graph.file, *names, *map(" ".join, graph.triples(len(rows)))]),
        }


def _open(photo: Photo) -> Image.Image | SgpError | None:
    """A refusal is returned, since raising it would end the work on the other pictures."""
    if photo.file.encode(errors="replace").decode() != photo.file:
        return SgpError(f"the name of {photo.path} is not UTF-8, so {GRAPHS} cannot hold it: rename the file")
    try:
        return load_image(photo.path, upright=True) if photo.path else None
    except SgpError as error:
        return SgpError(str(error))  # without the traceback, which holds the half-read picture
