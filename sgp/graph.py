"""The data contract: a vocabulary, one scene graph, and many of them as columns.

Shapes are written `[N, 4]` throughout the project, with these letters:

    G  graphs (images)      N  entities (boxes)       T  relation rows
    P  ordered pairs        U  unordered pairs        D  feature width
    C  entity labels        R  predicates, counting "no relation" at index 0

A box is (x1, y1, x2, y2), in pixels of its image, with x2 = x + width.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sgp.errors import SgpError
from sgp.graph_json import GraphLine, class_indices, decode, entity_fields

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from networkx import MultiDiGraph
    from PIL.Image import Image

NO_RELATION = "__no_relation__"
UNKNOWN = -1  # the label of an entity that has none yet
MAX_BOXES = 500  # in one image: time and memory grow with the square of it
TOP_DRAWN = 12  # relations in the drawing of a prediction
MIN_DRAWN_SCORE = 0.1

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


class Task(StrEnum):
    PREDCLS = "predcls"  # boxes and labels are given
    SGCLS = "sgcls"  # boxes are given
    SGDET = "sgdet"  # only the image is given


@dataclass(frozen=True)
class Vocabulary:
    """Names by index. Labels have no background class; `predicates[0]` is `NO_RELATION`."""

    labels: tuple[str, ...]
    predicates: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.predicates[:1] != (NO_RELATION,):
            raise ValueError("predicate 0 must be NO_RELATION; use Vocabulary.of")
        for kind, names in (("label", self.labels), ("predicate", self.predicates)):
            if len(set(names)) < len(names):
                repeated = next(name for name in names if names.count(name) > 1)
                raise SgpError(f"the {kind} {repeated!r} is in the vocabulary twice")

    @classmethod
    def of(cls, labels: Iterable[str], predicates: Iterable[str]) -> Self:
        """From the labels and the real predicates."""
        return cls(tuple(labels), (NO_RELATION, *predicates))

    @cached_property
    def label_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.labels)}

    @cached_property
    def predicate_index(self) -> dict[str, int]:
        """The real predicates only."""
        return {name: index for index, name in enumerate(self.predicates) if index}


class Relationship(NamedTuple):
    """One relation of a graph, by name."""

    subject_index: int  # a row of the graph's `boxes`
    object_index: int
    subject: str
    predicate: str
    object: str
    score: float  # subject score x relation score x object score


@dataclass(frozen=True, eq=False)
class SceneGraph:
    """One image's entities and relations, true or predicted. It may have no box, or no relation."""

    vocabulary: Vocabulary = field(repr=False)
    boxes: Floats  # [N, 4]
    labels: Ints  # [N]
    relations: Ints  # [T, 3] subject, object (both index the boxes), predicate (from 1)
    label_scores: Floats | None = None  # [N]; None in annotations
    relation_scores: Floats | None = None  # [T] P(predicate | pair); None in annotations
    image_id: str = ""
    file: str = ""  # relative to the images' folder, with forward slashes; empty without pixels
    size: tuple[int, int] | None = None  # width, height
    image: "Image | None" = field(default=None, repr=False)  # what `draw` draws on
    segmentations: Sequence[dict[str, Any]] | None = field(default=None, repr=False)  # [N] masks, COCO run-length
    fields: Sequence[dict[str, Any]] | None = field(default=None, repr=False)  # [N] what else came with a user's boxes
    is_final: bool = False  # it has passed a run's thresholds, so all of it is shown

    renderer: ClassVar[Callable[..., "Figure"]]  # set by the package, so that the contract imports no drawing code

    def __post_init__(self) -> None:
        n, t = len(self.boxes), len(self.relations)
        shapes = {"boxes": (n, 4), "labels": (n,), "relations": (t, 3), "label_scores": (n,), "relation_scores": (t,)}
        for name, shape in shapes.items():
            value = getattr(self, name)
            if value is not None and value.shape != shape:
                raise ValueError(f"{name} has shape {value.shape}, not {shape}")

    def triple_scores(self) -> Floats:
        """[T] subject score x relation score x object score, for each row of `relations`. A missing score is 1.

        `triples()` has fewer rows and another order; `relationships()` gives names and scores together.
        """
        scores = np.ones(len(self.relations)) if self.relation_scores is None else self.relation_scores.astype(float)
        if self.label_scores is not None:
            scores *= self.label_scores[self.relations[:, :2]].prod(1, dtype=float)
        return scores

    def leading_rows(self, top: int | None = None, min_score: float = 0) -> Ints:
        """The first `top` rows of `relations` to show: of an annotated graph, in their order.

        Of a predicted graph, each pair's best row, by falling `triple_scores`, down to `min_score`.
        """
        if top is not None and top < 0:
            raise SgpError(f"cannot show the top {top} relations")
        if self.relation_scores is None:
            return np.arange(len(self.relations))[:top]
        scores = self.triple_scores()
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= min_score)]
        _, first = np.unique(self.relations[order, :2], axis=0, return_index=True)
        return order[np.sort(first)][:top]

    def usual_min_score(self) -> float:
        """The threshold where none is given. It is lower for an image whose best relation is weak, to leave some."""
        if self.is_final:
            return 0
        return min(MIN_DRAWN_SCORE, float(f"{self.triple_scores().max(initial=0) / 2:.2g}") or MIN_DRAWN_SCORE)

    def with_rows(self, rows: Ints | NDArray[np.bool_]) -> Self:
        """The graph with only these rows of `relations`, and every box."""
        scores = None if self.relation_scores is None else self.relation_scores[rows]
        return replace(self, relations=self.relations[rows], relation_scores=scores)

    def triples(self, top: int | None = None) -> list[tuple[str, str, str]]:
        """(subject, predicate, object) by name. A prediction gives one for each ordered pair, the likeliest first."""
        names, rows = self._label_names(), self.relations[self.leading_rows(top)].tolist()
        return [(names[s], self.vocabulary.predicates[p], names[o]) for s, o, p in rows]

    def relationships(self, min_score: float = 0, top: int | None = None) -> list[Relationship]:
        """The relations of `triples(top)` that score at least `min_score`, each with its boxes and its score."""
        names, rows = self._label_names(), self.leading_rows(top, min_score)
        return [
            Relationship(s, o, names[s], self.vocabulary.predicates[p], names[o], score)
            for (s, o, p), score in zip(self.relations[rows].tolist(), self.triple_scores()[rows].tolist(), strict=True)
        ]

    def to_json(self) -> str:
        """One line of the graph format. Reading it gives the same single-precision numbers."""
        labels, predicates = self.vocabulary.labels, self.vocabulary.predicates
        entities: list[dict[str, Any]] = [
            {"box": box} if label == UNKNOWN else {"box": box, "label": labels[label]}
            for box, label in zip(_short(self.boxes), self.labels.tolist(), strict=True)
        ]
        relations = [{"subject": s, "object": o, "predicate": predicates[p]} for s, o, p in self.relations.tolist()]
        for items, scores in ((entities, self.label_scores), (relations, self.relation_scores)):
            for item, score in zip(items, _short(np.ones(len(items)) if scores is None else scores), strict=True):
                item["score"] = score
        for relation, score in zip(relations, self.triple_scores().tolist(), strict=True):
            relation["triple_score"] = score  # with every digit, so that a filter on it agrees with min_score
        for entity, segmentation in zip(entities, self.segmentations or (), strict=False):
            entity["segmentation"] = segmentation
        for entity, fields in zip(entities, self.fields or (), strict=False):
            entity |= {name: value for name, value in fields.items() if name not in entity}
        record: dict[str, Any] = {}
        if self.image_id:
            is_integer = re.fullmatch("0|[1-9][0-9]{0,14}", self.image_id)  # "007" would lose its zeros
            record["image_id"] = int(self.image_id) if is_integer else self.image_id
        if self.file:
            record["file"] = self.file
        if self.is_final:
            record["final"] = True
        return json.dumps(record | {"entities": entities, "relations": relations}, ensure_ascii=False)

    @classmethod
    def from_json(
        cls, line: str, vocabulary: Vocabulary | None = None, *, relations: bool = True, fields: bool = False
    ) -> Self:
        """Read one line of the graph format. Without a `vocabulary`, the line's own names make one.

        What a line leaves out is empty (`image_id`, `file`), UNKNOWN (a label) or 1 (an entity's score, though
        `label_scores` is None if no entity has one). With `relations=False`, only the boxes are read.
        With `fields`, the entities' other fields are kept.
        """
        record = decode(line, relations=relations)
        entities, links = record.entities, record.relations if isinstance(record, GraphLine) else []
        if len(entities) > MAX_BOXES:
            raise SgpError(f"{len(entities)} entities, past the limit of {MAX_BOXES} boxes in an image")
        for index, entity in enumerate(entities):
            if entity.box[2] < entity.box[0] or entity.box[3] < entity.box[1]:
                raise SgpError(f"entities[{index}].box is {list(entity.box)}, which is not [x1, y1, x2, y2]")

        labels, predicates = [entity.label for entity in entities], [link.predicate for link in links]
        vocabulary = vocabulary or Vocabulary.of(sorted(set(filter(None, labels))), sorted(set(predicates)))
        rows = np.empty((len(links), 3), np.int64)
        rows[:, 0], rows[:, 1] = [link.subject for link in links], [link.object for link in links]
        rows[:, 2] = class_indices(predicates, vocabulary.predicate_index, "predicate")
        if links and rows[:, :2].max() >= len(entities):
            row, end = np.argwhere(rows[:, :2] >= len(entities))[0]
            name = f"relations[{row}].{('subject', 'object')[end]}"
            raise SgpError(f"{name} is {rows[row, end]}, not an index from 0 into the {len(entities)} entities")

        scores = [entity.score for entity in entities]
        has_scores = scores.count(None) < len(scores)
        return cls(
            vocabulary,
            boxes=np.array([entity.box for entity in entities], np.float32).reshape(-1, 4),
            labels=np.array(class_indices(labels, vocabulary.label_index, "label", UNKNOWN), np.int64),
            relations=rows,
            label_scores=np.array([1 if s is None else s for s in scores], np.float32) if has_scores else None,
            relation_scores=np.array([link.score for link in links], np.float32),
            image_id="" if record.image_id is None else str(record.image_id),
            file=record.file or "",
            fields=entity_fields(line) if fields else None,
            is_final=relations and record.final is True,
        )

    def flat_fields(self) -> list[dict[str, str | float]]:
        """[N] each box's `fields` but for a mask, with lists and objects as JSON text."""
        return [
            {
                name: json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
                for name, value in fields.items()
                if value is not None and name != "segmentation"
            }
            for fields in self.fields or [{}] * len(self.boxes)
        ]

    def to_networkx(self, top: int | None = None) -> "MultiDiGraph":
        """Node i is box i, and each of `triples(top)` is an edge. Attributes are numbers or text, as GraphML needs."""
        from networkx import MultiDiGraph

        def score(scores: Floats | None, row: int) -> float:
            return 1.0 if scores is None else _short(scores[row : row + 1])[0]

        graph, fields, triple_scores = MultiDiGraph(), self.flat_fields(), self.triple_scores().tolist()
        for row, (label, box) in enumerate(zip(self._label_names(), _short(self.boxes), strict=True)):
            corners = dict(zip(("x1", "y1", "x2", "y2"), box, strict=True))
            node = {"label": label, "box": json.dumps(box), "score": score(self.label_scores, row)}
            graph.add_nodes_from([(row, fields[row] | node | corners)])
        for row in self.leading_rows(top):
            s, o, p = self.relations[row].tolist()
            scores = {"score": score(self.relation_scores, row), "triple_score": triple_scores[row]}
            graph.add_edge(s, o, predicate=self.vocabulary.predicates[p], **scores)
        return graph

    def draw(
        self,
        path: str | PathLike[str] | None = None,
        *,
        top: int | Literal["auto"] | None = "auto",
        min_score: float | None = None,
        image: str | PathLike[str] | None = None,
    ) -> "Figure":
        """The boxes and arrows on the image. `path` saves it too, as .png, .jpg, .svg or .pdf.

        A graph that was read from JSON has no pixels, so give it its `image` file.

        A final graph is drawn whole. Of another prediction, the `top` 12 relations are drawn with their scores, down to
        a `min_score` of 0.1; `min_score=0` draws all of the `top` relations, without scores.
        """
        if top == "auto":
            top = None if self.is_final else TOP_DRAWN
        return SceneGraph.renderer(self, path, top, min_score, image)

    def _repr_png_(self) -> bytes:
        """How a notebook shows it."""
        content = io.BytesIO()
        self.draw().savefig(content, format="png")
        return content.getvalue()

    def _label_names(self) -> list[str]:
        return ["" if label == UNKNOWN else self.vocabulary.labels[label] for label in self.labels]


@dataclass(frozen=True, eq=False)
class Graphs:
    """Annotated scene graphs as columns: graph g owns rows `box_starts[g]:box_starts[g + 1]`."""

    vocabulary: Vocabulary
    image_ids: Sequence[str]  # [G]
    files: Sequence[str]  # [G]
    sizes: Ints  # [G, 2] width and height; zeros where unknown
    box_starts: Ints  # [G + 1]
    boxes: Floats  # [N, 4]
    labels: Ints  # [N]
    relation_starts: Ints  # [G + 1]
    relations: Ints  # [T, 3] subject and object count from their own graph's first box

    @classmethod
    def of(cls, vocabulary: Vocabulary, graphs: Iterable[SceneGraph]) -> Self:
        graphs = list(graphs)
        return cls(
            vocabulary,
            image_ids=[graph.image_id for graph in graphs],
            files=[graph.file for graph in graphs],
            sizes=np.array([graph.size or (0, 0) for graph in graphs], np.int64).reshape(-1, 2),
            box_starts=starts([len(graph.boxes) for graph in graphs]),
            boxes=np.concatenate([np.empty((0, 4)), *(graph.boxes for graph in graphs)], dtype=np.float32),
            labels=np.concatenate([np.empty(0, np.int64), *(graph.labels for graph in graphs)]),
            relation_starts=starts([len(graph.relations) for graph in graphs]),
            relations=np.concatenate([np.empty((0, 3), np.int64), *(graph.relations for graph in graphs)]),
        )

    def __len__(self) -> int:
        return len(self.image_ids)

    def __getitem__(self, index: int) -> SceneGraph:
        index = range(len(self))[index]
        boxes = slice(*self.box_starts[index : index + 2])
        width, height = self.sizes[index].tolist()
        return SceneGraph(
            self.vocabulary,
            self.boxes[boxes],
            self.labels[boxes],
            self.relations[slice(*self.relation_starts[index : index + 2])],
            image_id=self.image_ids[index],
            file=self.files[index],
            size=(width, height) if width else None,
        )

    def __iter__(self) -> Iterator[SceneGraph]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def box_counts(self) -> Ints:
        """[G]"""
        return np.diff(self.box_starts)

    @cached_property
    def label_counts(self) -> tuple[int, ...]:
        """[C] the boxes of each label."""
        return tuple(np.bincount(self.labels, minlength=len(self.vocabulary.labels)).tolist())

    @cached_property
    def relation_counts(self) -> Ints:
        """[G]"""
        return np.diff(self.relation_starts)

    @cached_property
    def relation_graph(self) -> Ints:
        """[T] the graph that each relation row belongs to."""
        return np.repeat(np.arange(len(self)), self.relation_counts)

    @cached_property
    def relation_ends(self) -> Ints:
        """[T, 2] subject and object as rows of `boxes`."""
        return self.relations[:, :2] + self.box_starts[self.relation_graph, None]

    @cached_property
    def distinct_relations(self) -> NDArray[np.bool_]:
        """[T] whether a row is the first with its subject, object and predicate."""
        pairs = self.relation_ends[:, 0] * MAX_BOXES + self.relations[:, 1]
        first = np.unique(pairs * len(self.vocabulary.predicates) + self.relations[:, 2], return_index=True)[1]
        return np.bincount(first, minlength=len(pairs)) > 0

    @cached_property
    def triples(self) -> Ints:
        """[T, 3] subject label, object label, predicate."""
        return np.column_stack([self.labels[self.relation_ends], self.relations[:, 2]])


def _short(values: Floats) -> list[Any]:
    """The fewest digits that single precision tells apart: 0.61, not 0.6100000143051147."""
    return values.astype(np.float32).astype(str).astype(float).tolist()


def starts(counts: Sequence[int] | Ints | NDArray[np.bool_]) -> Ints:
    """[G + 1] where each run of rows begins, given the [G] lengths; the last entry is their sum."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def expand(first: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """Concatenate ranges of rows that begin at `first`. Returns each row's range, and the row."""
    owner = np.repeat(np.arange(len(first)), lengths)
    return owner, np.arange(len(owner)) + (first - starts(lengths)[:-1])[owner]
