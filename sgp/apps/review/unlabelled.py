"""What to label next: images ranked by a run's doubt about their graphs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from sgp.apps.predict.inputs import Input, find_inputs
from sgp.apps.predict.pipeline import Pipeline
from sgp.data.images import load_image
from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.evaluation.final_graph import Calibration, final_graphs
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import Floats, SceneGraph, Vocabulary
from sgp.progress import tqdm
from sgp.reporting.listing import Listing

log = logging.getLogger(__name__)

HEADER = ("rank", "file", "image_id", "doubt", "box_doubt", "relation_doubt", "most_doubted", "score")


@dataclass(frozen=True)
class DoubtedImage:
    """A guess with the score p is wrong with probability min(p, 1 - p), whether it is kept or left out. Their sum is
    the number of corrections that the run expects its graph to need.
    """

    file: str
    image_id: str
    box_doubt: float
    relation_doubt: float
    triple: tuple[str, ...] = ()  # of the relation whose score is nearest to a half, if there is any
    score: float | None = None
    boxes: Sequence[Sequence[float]] = ()  # of its subject and its object

    @property
    def doubt(self) -> float:
        return self.box_doubt + self.relation_doubt

    @classmethod
    def of(cls, graph: SceneGraph, file: str, image_id: str) -> Self:
        graph = graph.with_rows(graph.leading_rows())
        boxes, scores = (
            np.ones(len(graph.boxes)) if graph.label_scores is None else graph.label_scores,
            graph.triple_scores(),
        )
        doubts = float(_doubts(boxes).sum()), float(_doubts(scores).sum())
        if not len(scores):
            return cls(file, image_id, *doubts)
        row = int(_doubts(scores).argmax())
        triple, ends = graph.triples()[row], graph.boxes[graph.relations[row, :2]].tolist()
        return cls(file, image_id, *doubts, triple, float(scores[row]), ends)


def _doubts(scores: Floats) -> Floats:
    return np.minimum(scores, 1 - scores)


def unlabelled_inputs(images: Path, vocabulary: Vocabulary, store: Store | None) -> list[Input]:
    """The images of a folder that are not the store's own files; all of them, if that leaves none."""
    found = find_inputs(images, None, vocabulary)
    if videos := [each.file for each in found if each.video]:
        log.warning("Videos are not ranked; save their frames as images first: %s", first_few(videos))
    if not (found := [each for each in found if not each.video]):
        raise SgpError(f"there are no images in {images}")
    paths = [store.image_path(file) for graphs in store.splits.values() for file in graphs.files] if store else []
    labelled = {path.resolve() for path in paths if path}
    if not (new := [each for each in found if each.path and each.path.resolve() not in labelled]):
        log.warning("Every image of %s is in the store already, so these are not unlabelled", images)
    elif len(new) < len(found):
        log.info("Left out, as they are in the store already: %d of %d images", len(found) - len(new), len(found))
    return new or found


def rank_images(
    inputs: Sequence[Input], pipeline: Pipeline, calibration: Calibration
) -> tuple[list[DoubtedImage], dict[str, str]]:
    """The most doubted first; and the cause for each file that failed."""
    pipeline.warm_up(detector=True)
    ranked, failed, without_thresholds = [], {}, replace(calibration, min_score=0, min_node_score=0)
    graphs = pipeline.stream(inputs, lambda each: pipeline.prepare(each.source), debias=0)
    for each, graph in tqdm(graphs, "review", len(inputs), leave=False, unit="image"):
        if isinstance(graph, SgpError):
            name, cause = (text.encode(errors="replace").decode() for text in (each.file, str(graph)))
            failed[name] = cause
        else:
            guesses = final_graphs(rank_graphs([graph]), without_thresholds, graph.vocabulary).ranking
            ranked.append(DoubtedImage.of(guesses.graph(0, graph.vocabulary), each.file, each.image_id))
    for cause in failed.values():
        log.warning("%s", cause)
    if not ranked:
        raise SgpError(f"no image could be read: {first_few(failed)}")
    return sorted(ranked, key=lambda each: -each.doubt), failed


def write_ranking(
    listing: Listing, ranked: Sequence[DoubtedImage], failed: dict[str, str], inputs: Sequence[Input], top: int
) -> None:
    """The table has every image, and the page the `top` ones."""
    rows = []
    for rank, each in enumerate(ranked, 1):
        doubts = np.round([each.doubt, each.box_doubt, each.relation_doubt], 3).tolist()
        rows.append(
            (rank, each.file, each.image_id, *doubts, " ".join(each.triple), each.score and round(each.score, 3))
        )
    paths = {each.file: each.path for each in inputs if each.path}
    cards = [
        (each, listing.view(load_image(paths[each.file], upright=True), each.boxes, (1, 2)))
        for each in tqdm(ranked[:top], "page", leave=False, delay=1)
    ]
    listing.write(HEADER, rows, "unlabelled.html", cards=cards, count=len(ranked), failed=failed)
