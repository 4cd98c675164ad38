"""Prediction files: reading anyone's for a split, and exporting ours."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgp.data.external.box_frames import FrameCheck, to_pixels
from sgp.data.external.input_settings import InputSettings
from sgp.data.external.tang_predictions import TANG_FRAME, is_tang_file, read_tang
from sgp.data.graph_file import graphs_by_id
from sgp.data.vocabularies import ABSENT, without_absent
from sgp.errors import SgpError
from sgp.evaluation.evaluator import MIN_IOU, iou
from sgp.evaluation.ranking import Ranking, rank_graphs
from sgp.files import atomic
from sgp.graph import UNKNOWN, Floats, Graphs, Ints, SceneGraph, Task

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


def read_predictions(
    path: Path, truth: Graphs, task: Task, settings: InputSettings | None = None
) -> Iterator[tuple[int, SceneGraph]]:
    """Stream a file's graphs for the images of `truth`, each with its index. Other images are counted and ignored.

    The file is in the graph format, unless it is named as Tang's custom predictions are.
    """
    settings = settings or InputSettings()
    if is_tang_file(path):
        graphs, frame = read_tang(path, truth, drop_unknown=settings.drop_unknown), settings.frame or TANG_FRAME
    else:
        graphs = graphs_by_id(path, truth, relations=True, drop_unknown=settings.drop_unknown)
        frame = settings.frame or "pixels"
    check = FrameCheck(str(path), frame, enabled=task == Task.SGDET and settings.frame is None)
    notes: Counter[str] = Counter()
    for where, image, graph in graphs:
        given = truth[image]
        check.add(graph, given)
        try:
            graph = for_task(to_pixels(graph, frame, given.size), given, task, notes)
        except SgpError as error:
            raise SgpError(f"{where}: {error}") from error
        yield image, graph
    check.finish()
    for note, count in notes.items():
        log.warning("%s: in %d images, %s", path, count, note)


def for_task(graph: SceneGraph, given: SceneGraph, task: Task, notes: Counter[str]) -> SceneGraph:
    """The graph with what the task gives in place of the file's copy of it."""
    if not len(graph.boxes):
        return graph
    if task != Task.PREDCLS and UNKNOWN in graph.labels:
        raise SgpError(f"entities[{(graph.labels == UNKNOWN).argmax()}].label is missing")
    if task != Task.PREDCLS and graph.label_scores is None:
        notes["the entities have no scores, so each counts as 1"] += 1
    if task == Task.SGDET:
        return without_absent(graph)
    if len(graph.boxes) != len(given.boxes):
        raise SgpError(
            f"{task} is scored on the {len(given.boxes)} annotated boxes of image {given.image_id}, but the line has "
            f"{len(graph.boxes)}. For boxes of your own, use task=sgdet"
        )
    ours, theirs = _as_stored(given.boxes, given.size), _as_stored(graph.boxes, given.size)
    if np.abs(theirs - ours).max() > 1:
        graph = _in_annotated_order(replace(graph, boxes=theirs), replace(given, boxes=ours))
    if task == Task.SGCLS:
        return _with_absent_as_wrong(replace(graph, boxes=given.boxes), given)
    if ((graph.labels != given.labels) & (graph.labels != UNKNOWN)).any():
        notes["labels differ from the annotated ones, which predcls uses instead"] += 1
    return without_absent(replace(graph, boxes=given.boxes, labels=given.labels, label_scores=None))


def _as_stored(boxes: Floats, size: tuple[int, int] | None) -> Floats:
    """As preprocessing leaves a source's boxes: inside the image, and at least a pixel wide and high."""
    limits = np.array(size or (np.inf, np.inf))
    low = boxes[:, :2].clip(0, limits - 1)
    return np.hstack([low, np.maximum(np.minimum(boxes[:, 2:], limits), low + 1)])


def _with_absent_as_wrong(graph: SceneGraph, given: SceneGraph) -> SceneGraph:
    """SGCls keeps every annotated box, so one with an unknown label loses its relations and gets a wrong label."""
    absent, relations = graph.labels == ABSENT, graph.relations.copy()
    relations[absent[relations[:, :2]].any(1), 2] = ABSENT
    wrong = (given.labels + 1) % len(given.vocabulary.labels)
    return without_absent(replace(graph, labels=np.where(absent, wrong, graph.labels), relations=relations))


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
            "Check the boxes' scale, which input.frame= sets; for boxes of your own, use task=sgdet"
        )
    order = position.argsort()
    return replace(
        graph,
        boxes=graph.boxes[order],
        labels=graph.labels[order],
        label_scores=None if graph.label_scores is None else graph.label_scores[order],
        relations=np.column_stack([position[graph.relations[:, :2]], graph.relations[:, 2]]),
    )
