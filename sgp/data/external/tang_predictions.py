"""The custom_prediction.json that Tang's Scene-Graph-Benchmark writes, with its custom_data_info.json."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from sgp.data.external.file_names import match_images
from sgp.data.graph_file import PlacedGraph, report_other_images
from sgp.data.preprocess.json_files import Box, ClassName, Name, Position, Score, read_checked, stream_members
from sgp.data.vocabularies import UnknownNames
from sgp.errors import SgpError
from sgp.graph import MAX_BOXES, Graphs, SceneGraph, Vocabulary

TANG_FRAME = "600x1000"  # its boxes are in the resized image
PREDICTIONS, INFO = "custom_prediction", "custom_data_info"


class Info(TypedDict):
    idx_to_files: list[Name]
    ind_to_classes: list[ClassName]  # entry 0 of both lists is the background
    ind_to_predicates: list[ClassName]


class Prediction(TypedDict):
    bbox: list[Box]
    bbox_labels: list[Position]
    bbox_scores: list[Score]
    rel_pairs: list[tuple[Position, Position]]
    rel_labels: list[Position]
    rel_scores: list[Score]
    rel_all_scores: NotRequired[list[list[Score]]]


def is_tang_file(path: Path) -> bool:
    return PREDICTIONS in path.name and path.suffix == ".json"


def read_tang(path: Path, truth: Graphs, *, drop_unknown: bool) -> Iterator[PlacedGraph]:
    """Stream the graphs of the images of `truth`, which are matched by file, as `graphs_by_id` does."""
    places = path.with_name(path.name.replace(PREDICTIONS, INFO)), path.with_name(f"{INFO}.json")
    if not (info_path := next((place for place in places if place.is_file()), None)):
        raise SgpError(f"{path} needs {INFO}.json beside it, which names its images and classes")
    info, unknown = read_checked(Info, info_path), UnknownNames(truth.vocabulary, drop=drop_unknown)
    own = Vocabulary.of(info["ind_to_classes"], info["ind_to_predicates"][1:])
    files, images = dict(enumerate(info["idx_to_files"])), match_images(info["idx_to_files"], truth)
    report_other_images(info_path, info["idx_to_files"], images, truth.files)
    for key, prediction in stream_members(Prediction, path):
        where = f"{path}[{key!r}]"
        if not (key.isdecimal() and (file := files.pop(int(key), None))):
            raise SgpError(f"{where}: each key must be a position in idx_to_files of {info_path.name}, and occur once")
        if file in images:
            graph = unknown.translate(_graph(prediction, own, where))
            if drop_unknown or not unknown:
                yield where, images[file], replace(graph, file=file)
    unknown.report(str(path))


def _graph(prediction: Prediction, vocabulary: Vocabulary, where: str) -> SceneGraph:
    """With every predicate of every pair if the file has them, since the ng- recalls rank those too."""
    boxes, labels = np.array(prediction["bbox"], np.float32).reshape(-1, 4), np.array(prediction["bbox_labels"], int)
    pairs, predicates = np.array(prediction["rel_pairs"], int).reshape(-1, 2), np.array(prediction["rel_labels"], int)
    scores, real = np.array(prediction["rel_scores"], np.float32), np.arange(1, len(vocabulary.predicates))
    box_scores = np.array(prediction["bbox_scores"], np.float32)
    table = prediction.get("rel_all_scores") or []  # [P, R]
    faults = {
        "bbox, bbox_labels and bbox_scores differ in length": not len(boxes) == len(labels) == len(box_scores),
        "the rel_ lists differ in length": not len(pairs) == len(predicates) == len(scores) == len(table or pairs),
        f"it is past the limit of {MAX_BOXES} boxes": len(labels) > MAX_BOXES,
        "a bbox is not x1, y1, x2, y2": (boxes[:, 2:] < boxes[:, :2]).any(),
        "rel_pairs cites a box that bbox does not have": not np.isin(pairs, range(len(labels))).all(),
        "bbox_labels has an id outside ind_to_classes": not np.isin(labels, range(len(vocabulary.labels))).all(),
        "rel_labels has an id that is 0 or outside ind_to_predicates": not np.isin(predicates, real).all(),
        "rel_all_scores needs a column for each of ind_to_predicates": any(len(row) != len(real) + 1 for row in table),
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise SgpError(f"{where}: {fault}")
    if table:
        pairs, predicates = pairs.repeat(len(real), axis=0), np.tile(real, len(pairs))
        scores = np.array(table, np.float32)[:, 1:].ravel()
    return SceneGraph(vocabulary, boxes, labels, np.column_stack([pairs, predicates]), box_scores, scores)
