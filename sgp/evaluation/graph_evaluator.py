"""`sgp.Evaluator`: the metrics of `sgp eval`, for graphs from anyone's own loop."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.final_graph import AS_GIVEN
from sgp.evaluation.predictions import for_task
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import MAX_BOXES, UNKNOWN, Ints, SceneGraph, Task, Vocabulary
from sgp.settings import typed

log = logging.getLogger(__name__)

GRAPHS_AT_ONCE = 32


class GraphEvaluator:
    """Scores predicted graphs against one split of a store: `add` each image's graph, then call `result`."""

    def __init__(self, store: Store | str | PathLike[str], task: Task | str = "sgcls", split: str = "test") -> None:
        store = store if isinstance(store, Store) else Store.open(Path(store).expanduser())
        self._split, self._evaluator = split, Evaluator.of(store, split, typed(Task, task, "task"), AS_GIVEN)
        self._index = {image_id: index for index, image_id in enumerate(self._evaluator.truth.image_ids)}
        self._added: set[int] = set()
        self._pending: dict[int, SceneGraph] = {}
        self._notes: Counter[str] = Counter()

    def add(self, graph: SceneGraph) -> None:
        """The graph is matched by its `image_id`, and its classes by name. A graph that is refused changes nothing."""
        truth, image = self._evaluator.truth, self._index.get(str(graph.image_id))
        if image is None:
            raise SgpError(
                f"image_id={graph.image_id!r} is not in the {self._split} split, whose ids are "
                f"{first_few(self._index, 3)}"
            )
        if image in self._added:
            raise SgpError(f"image {graph.image_id} was added before; make a new Evaluator for each pass")
        try:
            checked = for_task(_checked(graph, truth.vocabulary), truth[image], self._evaluator.task, self._notes)
        except SgpError as error:
            raise SgpError(f"image {graph.image_id}: {error}") from error
        self._added.add(image)
        self._pending[image] = checked
        if len(self._pending) >= GRAPHS_AT_ONCE:
            self._flush()

    def result(self) -> dict[str, float]:
        """The metrics in percent, named as in `metrics.json`. An image that was not added scores 0."""
        self._flush()
        result = self._evaluator.result()
        for note, count in self._notes.items():
            log.warning("In %d images, %s", count, note)
        if result.missing:
            log.warning("%d images of the %s split were not added, and score 0", result.missing, self._split)
        return result.metrics

    def _flush(self) -> None:
        if self._pending:
            self._evaluator.add(np.array(list(self._pending)), rank_graphs(list(self._pending.values())))
            self._pending.clear()


def _checked(graph: SceneGraph, vocabulary: Vocabulary) -> SceneGraph:
    """A copy of the graph in the store's `vocabulary`, if it obeys the rules of a prediction file."""
    boxes, labels, relations = (np.asarray(column) for column in (graph.boxes, graph.labels, graph.relations))
    if len(boxes) > MAX_BOXES:
        raise SgpError(f"{len(boxes)} entities, past the limit of {MAX_BOXES} boxes in an image")
    if (bad := ~(np.isfinite(boxes).all(1) & (boxes[:, 2:] >= boxes[:, :2]).all(1))).any():
        raise SgpError(f"boxes[{bad.argmax()}] is {boxes[bad.argmax()].tolist()}, which is not [x1, y1, x2, y2]")
    own = graph.vocabulary
    for name, values, allowed in (
        ("a label", labels, range(UNKNOWN, len(own.labels))),
        ("a subject or an object", relations[:, :2], range(len(boxes))),
        ("a predicate", relations[:, 2], range(1, len(own.predicates))),
    ):
        if (bad := ~((values >= allowed.start) & (values < allowed.stop) & (values % 1 == 0))).any():
            raise SgpError(f"{name} is {values[bad][0]}, not an index from {allowed.start} to {allowed.stop - 1}")
    scores = {}
    for name in ("label_scores", "relation_scores"):
        if (given := getattr(graph, name)) is not None:
            scores[name] = values = np.asarray(given).astype(np.float32)
            if (bad := ~((values >= 0) & (values <= 1))).any():
                raise SgpError(f"{name}[{bad.argmax()}] is {values[bad.argmax()]:g}, not a probability from 0 to 1")

    labels, relations = labels.astype(np.int64), relations.astype(np.int64)
    labels[labels != UNKNOWN] = _by_name(labels[labels != UNKNOWN], own.labels, vocabulary.label_index, "labels")
    relations[:, 2] = _by_name(relations[:, 2], own.predicates, vocabulary.predicate_index, "predicates")
    return SceneGraph(
        vocabulary,
        boxes.astype(np.float32),
        labels,
        relations,
        scores.get("label_scores"),
        scores.get("relation_scores"),
    )


def _by_name(values: Ints, names: Sequence[str], index: Mapping[str, int], kind: str) -> Ints:
    used, position = np.unique(values, return_inverse=True)
    if unknown := [repr(names[value]) for value in used if names[value] not in index]:
        raise SgpError(f"these {kind} are not in the store's vocabulary: {first_few(unknown)}")
    return np.array([index[names[value]] for value in used], np.int64)[position]
