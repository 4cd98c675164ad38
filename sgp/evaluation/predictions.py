"""Prediction files: reading anyone's for a split, and exporting ours."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgp.data.graph_file import line_error, read_graphs
from sgp.errors import SgpError, first_few
from sgp.evaluation.evaluator import MIN_IOU, iou
from sgp.evaluation.ranking import Ranking, rank_graphs
from sgp.files import atomic
from sgp.graph import UNKNOWN, Graphs, Ints, SceneGraph, Task

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 30_000  # boxes and relations

Rankings = Iterable[tuple[Ints, Ranking]]  # batches, each with its images as indices of a split


def ranked(graphs: Iterable[tuple[int, SceneGraph]]) -> Rankings:
    """Batch and rank a stream of predicted graphs, each with its image's index."""
    images, held, rows = [], [], 0
    for image, graph in graphs:
        images.append(image)
        held.append(graph)
        rows += len(graph.relations) + len(graph.boxes)
        if rows >= ROWS_AT_ONCE:
            yield np.array(images), rank_graphs(held)
            images, held, rows = [], [], 0
    if held:
        yield np.array(images), rank_graphs(held)


def exported(rankings: Rankings, truth: Graphs, path: Path) -> Rankings:
    """Pass the rankings on, and write them to `path`, which appears when they end."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        for images, ranking in rankings:
            for image, graph in zip(images, ranking.graphs(truth.vocabulary), strict=True):
                named = replace(graph, image_id=truth.image_ids[image], file=truth.files[image])
                print(named.to_json(), file=file)
            yield images, ranking


def read_predictions(path: Path, truth: Graphs, task: Task) -> Iterator[tuple[int, SceneGraph]]:
    """Stream a file's graphs for the images of `truth`, each with its index. Other images are counted and passed by."""
    index = {image_id: position for position, image_id in enumerate(truth.image_ids)}
    lines: dict[str, int] = {}
    notes: Counter[str] = Counter()
    for number, graph in read_graphs(path, truth.vocabulary):
        if not graph.image_id:
            raise line_error(path, number, "image_id is missing")
        if lines.setdefault(graph.image_id, number) != number:
            raise line_error(path, number, f"image {graph.image_id} is repeated from line {lines[graph.image_id]}")
        if graph.image_id in index:
            try:
                graph = for_task(graph, truth, index[graph.image_id], task, notes)
            except SgpError as error:
                raise line_error(path, number, str(error)) from error
            yield index[graph.image_id], graph

    others = [image_id for image_id in lines if image_id not in index]
    if len(others) == len(lines):
        raise SgpError(
            f"{path} has none of the split's images: its ids are {first_few(lines, 3) or 'none'}, and the split's are "
            f"{first_few(index, 3)}. Check split= and data.store="
        )
    if others:
        log.warning("%s: %d images are not in the split, and were ignored: %s", path, len(others), first_few(others))
    for note, count in notes.items():
        log.warning("%s: in %d images, %s", path, count, note)


def for_task(graph: SceneGraph, truth: Graphs, image: int, task: Task, notes: Counter[str]) -> SceneGraph:
    """The graph with what the task gives in place of the file's copy of it."""
    if not len(graph.boxes):
        return graph
    if task != Task.PREDCLS and graph.labels.min() == UNKNOWN:
        raise SgpError(f"entities[{graph.labels.argmin()}].label is missing")
    if task != Task.PREDCLS and graph.label_scores is None:
        notes["the entities have no scores, so each counts as 1"] += 1
    if task == Task.SGDET:
        return graph
    given = truth[image]
    if len(graph.boxes) != len(given.boxes):
        raise SgpError(
            f"{task} is scored on the {len(given.boxes)} annotated boxes of image {given.image_id}, but the line has "
            f"{len(graph.boxes)}. For boxes of your own, use task=sgdet"
        )
    if np.abs(graph.boxes - given.boxes).max() > 1:
        graph = _in_annotated_order(graph, given)
    if task == Task.SGCLS:
        return replace(graph, boxes=given.boxes)
    if ((graph.labels != given.labels) & (graph.labels != UNKNOWN)).any():
        notes["labels differ from the annotated ones, which predcls uses instead"] += 1
    return replace(graph, boxes=given.boxes, labels=given.labels, label_scores=None)


def _in_annotated_order(graph: SceneGraph, given: SceneGraph) -> SceneGraph:
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    overlap = iou(graph.boxes[:, None], given.boxes)  # [N, N]
    # Between annotated boxes that coincide, the label decides, and then the position.
    preference = 1e-6 * (graph.labels[:, None] == given.labels) + 1e-9 * np.eye(len(overlap))
    rows, position = linear_sum_assignment(overlap + preference, maximize=True)
    if overlap[rows, position].min() < MIN_IOU:
        raise SgpError(
            f"entities[{overlap[rows, position].argmin()}].box is none of the annotated boxes of image "
            f"{given.image_id}, which begin with {[round(x, 1) for x in given.boxes[0].tolist()]}. "
            "Check the boxes' scale; for boxes of your own, use task=sgdet"
        )
    order = position.argsort()
    return replace(
        graph,
        boxes=graph.boxes[order],
        labels=graph.labels[order],
        label_scores=None if graph.label_scores is None else graph.label_scores[order],
        relations=np.column_stack([position[graph.relations[:, :2]], graph.relations[:, 2]]),
    )
