"""Final graphs that last from frame to frame. ByteTrack (Zhang et al., 2022) gives each object an id.

Each node and edge has a running mean of its score. The run's thresholds decide the first frame. After that, a mean
must rise well above its threshold to enter the graph, and fall well below to leave, so a doubtful edge does not
flicker. That takes a few frames, so an event is dated by the frames' own scores.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sgp.errors import SgpError
from sgp.evaluation.final_graph import Calibration, final_graph
from sgp.graph import Floats, SceneGraph, Vocabulary

RATE, LABEL_RATE = 0.25, 0.05  # of a new frame in a running mean; an object seldom changes its label
ENTER, LEAVE = 3, 1 / 8  # the odds that a mean needs to enter and to stay, over those of its threshold
WEAKEST = 0.1  # of a threshold: lower scores count as 0
LEAST_THRESHOLD = 0.02  # without one, nothing would ever leave
RELABEL = 3  # another label needs this many times the mean score of an object's own
LOST_FRAMES = 30  # an object that is not seen for longer gets a new id

Moment = tuple[int, float]  # a frame's number and time
Edge = tuple[int, int, int]  # the ids of the subject and the object, and the predicate


class Event(NamedTuple):
    """A relation, from the first frame that has it to the last. These are the columns of events.csv."""

    file: str
    subject_id: int
    subject: str
    predicate: str
    object_id: int
    object: str
    start: float
    end: float
    start_frame: int
    end_frame: int


@dataclass
class Evidence:
    mean: float = 0
    is_in: bool = False

    def decide(self, score: float, threshold: float, *, is_first: bool) -> None:
        odds = (1 if is_first else LEAVE if self.is_in else ENTER) * threshold / max(1 - threshold, 1e-9)
        self.is_in = score >= odds / (1 + odds)


@dataclass
class Node(Evidence):
    box: Floats = field(default_factory=lambda: np.zeros(4))  # where it was last seen
    label: int = -1
    label_means: dict[int, float] = field(default_factory=dict)
    unseen: int = 0  # frames


@dataclass
class Relation(Evidence):
    start: Moment | None = None  # of the frames whose own score passes the threshold
    end: Moment | None = None


class Tracker:
    """For the frames of one video, in order."""

    def __init__(self, file: str, calibration: Calibration) -> None:
        self.file = file
        self.min_score = max(calibration.min_score, LEAST_THRESHOLD)
        self.min_node_score = max(calibration.min_node_score, LEAST_THRESHOLD)
        self.lenient = replace(
            calibration,
            min_score=WEAKEST * self.min_score,
            min_node_score=WEAKEST * self.min_node_score,
            one_per_pair=False,
        )
        self.boxes = byte_track(self.min_node_score)
        self.nodes: dict[int, Node] = defaultdict(Node)
        self.edges: dict[Edge, Relation] = defaultdict(Relation)
        self.vocabulary: Vocabulary | None = None  # known from the first frame on

    def __call__(self, graph: SceneGraph, moment: Moment) -> tuple[SceneGraph, list[Event]]:
        """From a frame's whole graph, its final graph, and the events that are now over."""
        is_first, self.vocabulary = self.vocabulary is None, graph.vocabulary
        found = final_graph(graph, self.lenient)
        ids = self._ids(found, is_first=is_first)
        self._update_nodes(found, ids, is_first=is_first)
        events = self._update_edges(found, ids, moment, is_first=is_first)
        for gone in [each for each, node in self.nodes.items() if node.unseen > LOST_FRAMES and not node.is_in]:
            del self.nodes[gone]
        return self._final(found), events

    def finish(self) -> list[Event]:
        """The events that last to the end."""
        return [self._event(edge) for edge, relation in self.edges.items() if relation.is_in]

    def _ids(self, found: SceneGraph, *, is_first: bool) -> list[int]:
        """[N] from 1, or 0 for a box that continues no track."""
        from supervision import Detections

        ids = np.zeros(len(found.boxes), int)
        boxes = Detections(found.boxes, confidence=found.label_scores, data={"row": np.arange(len(ids))})
        for _ in range(1 + is_first):  # a track gets its id when it is seen again
            if len(tracked := self.boxes.update(boxes)):
                ids[tracked.data["row"]] = tracked.tracker_id + 1
        return ids.tolist()

    def _update_nodes(self, found: SceneGraph, ids: list[int], *, is_first: bool) -> None:
        assert found.label_scores is not None
        rate, label_rate = (1, 1) if is_first else (RATE, LABEL_RATE)
        for node in self.nodes.values():
            node.mean, node.unseen = (1 - rate) * node.mean, node.unseen + 1
        for each, box, label, score in zip(ids, found.boxes, found.labels.tolist(), found.label_scores, strict=True):
            if each:
                node = self.nodes[each]
                node.box, node.unseen, node.mean = box, 0, node.mean + rate * float(score)
                means = node.label_means = {other: (1 - label_rate) * mean for other, mean in node.label_means.items()}
                means[label] = means.get(label, 0) + label_rate * float(score)
                if means[label] > (RELABEL if node.is_in else 1) * means.get(node.label, -1):
                    node.label = label
        for node in self.nodes.values():
            node.decide(node.mean, self.min_node_score, is_first=is_first)

    def _update_edges(self, found: SceneGraph, ids: list[int], moment: Moment, *, is_first: bool) -> list[Event]:
        assert found.relation_scores is not None
        rows = zip(found.relations.tolist(), found.relation_scores.tolist(), found.triple_scores(), strict=True)
        scores = {(ids[s], ids[o], p): both for (s, o, p), *both in rows if ids[s] and ids[o]}
        events = []
        for edge in {**self.edges, **scores}:
            relation, ends = self.edges[edge], [self.nodes[each] for each in edge[:2]]
            score, triple_score = scores.get(edge, (0, 0))
            if not any(node.unseen for node in ends):  # a hidden object says nothing of its relations
                relation.mean += (1 if is_first else RATE) * (score - relation.mean)
            was_in, mean = relation.is_in, relation.mean * ends[0].mean * ends[1].mean
            relation.decide(mean * all(node.is_in for node in ends), self.min_score, is_first=is_first)
            if triple_score >= self.min_score or (relation.is_in and not relation.start):
                relation.start, relation.end = relation.start or moment, moment
            if was_in and not relation.is_in:
                events.append(self._event(edge))
            if not relation.is_in and (was_in or triple_score < self.min_score):
                relation.start = None
                if mean < WEAKEST * self.min_score and edge not in scores:
                    del self.edges[edge]
        return events

    def _final(self, found: SceneGraph) -> SceneGraph:
        """Each pair shows the oldest of its relations."""
        nodes = {each: node for each, node in sorted(self.nodes.items()) if node.is_in}
        row, shown = {each: index for index, each in enumerate(nodes)}, dict[tuple[int, int], tuple[int, float]]()
        for (s, o, p), relation in sorted(
            self.edges.items(), key=lambda each: (each[1].start or (0, 0), -each[1].mean)
        ):
            if relation.is_in:
                shown.setdefault((row[s], row[o]), (p, relation.mean))
        final = replace(
            found,
            boxes=np.array([node.box for node in nodes.values()], np.float32).reshape(-1, 4),
            labels=np.array([node.label for node in nodes.values()], np.int64),
            label_scores=np.array([node.mean for node in nodes.values()], np.float32),
            relations=np.array([(*pair, p) for pair, (p, _) in shown.items()], np.int64).reshape(-1, 3),
            relation_scores=np.array([mean for _, mean in shown.values()], np.float32),
            fields=[{"id": each} for each in nodes],
        )
        return final.with_rows(final.leading_rows())

    def _event(self, edge: Edge) -> Event:
        (s, o, p), start, end = edge, self.edges[edge].start, self.edges[edge].end
        assert self.vocabulary and start and end
        labels, predicates = self.vocabulary.labels, self.vocabulary.predicates
        names = s, labels[self.nodes[s].label], predicates[p], o, labels[self.nodes[o].label]
        return Event(self.file, *names, start[1], end[1], start[0], end[0])


def byte_track(min_score: float) -> Any:
    """A box with a lower score may continue a track, but begins none."""
    try:
        from trackers import ByteTrackTracker
    except ImportError as error:
        raise SgpError(f"track=true needs a tracker ({error}): pip install 'trackers>=2.6'") from error
    return ByteTrackTracker(
        lost_track_buffer=LOST_FRAMES, track_activation_threshold=min_score, high_conf_det_threshold=min_score
    )
