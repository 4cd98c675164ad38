"""The packed batch that every model reads, and the scores that every model returns.

A batch is one list of entities and one of ordered pairs, graph after graph; no image is padded. A graph's pairs are
all (subject, object) of different entities, sorted by subject and then by object. Shape letters are in `sgp.graph`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from sgp.graph import UNKNOWN, Floats, Graphs, Ints, starts

if TYPE_CHECKING:
    from PIL.Image import Image

GREY = 128  # of the canvas beside an image
LOG_ZERO = -23.0  # log(1e-10), for what is ruled out; finite, so that it can be scaled

T = TypeVar("T")
A = TypeVar("A", Tensor, np.ndarray)


@dataclass(frozen=True)
class Topology:
    """Any directed graphs: which graph each node belongs to, and which nodes each edge joins."""

    num_graphs: int
    node_graph: Tensor  # [N]
    subject: Tensor  # [P] rows of the batch's nodes
    object: Tensor  # [P]


@dataclass(frozen=True)
class Packing(Topology):
    """Complete graphs, one after another."""

    node_index: Tensor  # [N] an entity's position in its own graph; never a feature
    pair_graph: Tensor  # [P]
    reverse: Tensor  # [P] the row of the pair (object, subject)
    max_nodes: int  # no graph has more entities
    node_counts: tuple[int, ...]  # each graph's, known without waiting for the device; empty in a padded batch

    @classmethod
    def of(cls, counts: Sequence[int] | Ints, shape: tuple[int, int] | None = None) -> Self:
        """Pack complete graphs of `counts` [G] entities, on the host.

        Given `shape` = (N, P), the rows after the real ones are padding, and belong to an extra graph, number G.
        Padding pairs need at least one padding entity to point at.
        """
        counts = np.asarray(counts, np.int64)
        first_node, first_pair = starts(counts), starts(counts * (counts - 1))
        num_nodes, num_pairs = shape or (first_node[-1], first_pair[-1])
        node_graph, node_index = _segments(first_node, num_nodes)
        pair_graph, pair_index = _segments(first_pair, num_pairs)

        real, count = pair_graph < len(counts), np.append(counts, 2)[pair_graph]
        i, j = np.divmod(pair_index, count - 1)
        j += j >= i
        reverse = first_pair[pair_graph] + np.where(real, pair_position(j, i, count), pair_index)
        # Padding pairs are spread over the padding entities, so that their sums do not all queue on one row.
        spread = pair_index % max(num_nodes - first_node[-1], 1)
        subject, object_ = (first_node[pair_graph] + np.where(real, end, spread) for end in (i, j))
        columns = node_graph, subject, object_, node_index, pair_graph, reverse
        # Two padded batches of one shape must have the same Python values, or they could not share a CUDA graph.
        sizes = (math.isqrt(shape[1]) + 1, ()) if shape else (int(counts.max(initial=1)), tuple(counts.tolist()))
        values: list[Any] = [len(counts), *map(torch.from_numpy, columns), *sizes]
        return cls(*values)

    def by_image(self, rows: Tensor, counts: Sequence[int] | None = None) -> Sequence[Tensor]:
        """Split rows of the entities, or `counts` [G] rows of anything else. A lone image takes the padding too."""
        return [rows] if self.num_graphs == 1 else rows.split([*(self.node_counts if counts is None else counts)])

    def unordered_pairs(self) -> tuple[Tensor, Tensor]:
        """The rows [U] of the pairs with subject < object; and for every pair [P], which of those joins its boxes."""
        ascending = self.subject < self.object
        row = ascending.cumsum(0) - 1
        return (~ascending).byte().argsort(stable=True)[: len(row) // 2], torch.where(ascending, row, row[self.reverse])


def pair_position(subject: A, object: A, count: A) -> A:
    """Where (subject, object) stands among the ordered pairs of a graph of `count` entities."""
    return subject * (count - 1) + object - 1 * (object > subject)


def _segments(first: Ints, total: int) -> tuple[Ints, Ints]:
    """For `total` rows in segments that begin at `first`: each row's segment, and its position in that."""
    segment = np.repeat(np.arange(len(first)), np.diff(first, append=total))
    return segment, np.arange(total) - first[segment]


@dataclass(frozen=True)
class Scores:
    """A model's output: log-probabilities. An entity whose label was given has all of its mass on that label."""

    entities: Tensor  # [N, C]
    predicates: Tensor  # [P, R]
    earlier: tuple["Scores", ...] = ()  # earlier steps of a recurrent model; each has its own loss
    attention: Tensor | None = None  # [P] the subject's attention weight on the object, for the report


@dataclass(frozen=True)
class Features:
    """What the pooler takes from the feature maps, for each box and for each pair's union box."""

    boxes: Tensor  # [N, D]
    unions: Tensor  # [P, D]
    relatedness: Tensor | None = None  # [P] logits of a pooler that looks at only some pairs, for its own loss
    label_logits: Tensor | None = None  # [N, C] of a pooler that labels the boxes too


@dataclass(frozen=True)
class Candidates:
    """A detector's K guesses for each image, before any is chosen."""

    boxes: Tensor  # [G, K, 4] as fractions of the canvas
    logits: Tensor  # [G, K, C] each label has a sigmoid of its own
    tokens: Tensor | None = None  # [G, K, D] what each guess was made from
    objectness: Tensor | None = None  # [G, K] the logit of there being an object, whatever its label


@dataclass(frozen=True)
class Images:
    """A batch's images, each resized onto the backbone's canvas, and what was computed from them as wholes."""

    sizes: Tensor  # [G, 2] width and height, in the pixels that boxes are measured in
    extent: Tensor  # [G, 2] the share of the canvas's width and height that each covers, from the top left
    pixels: Tensor | None = None  # [G, 3, H, W] uint8
    maps: tuple[Tensor, ...] = ()  # [G, D, h, w] each, the finest first; each spans the canvas
    candidates: Candidates | None = None
    for_boxes: "Images | None" = None  # on the canvas of another network that finds the boxes
    whole: tuple["Image", ...] = ()  # for a closed-set detector, which does its own resizing

    @classmethod
    def joined(cls, parts: Sequence["Images"]) -> "Images":
        """Of one or more parts. If their canvases differ, each is padded to hold them all."""
        if len(shapes := {part.pixels.shape[2:] for part in parts if part.pixels is not None}) > 1:
            parts = [part._padded(*map(max, *shapes)) for part in parts]
        whole = tuple(image for part in parts for image in part.whole)
        return replace(map_tensors(lambda *rows: torch.cat(rows), *parts), whole=whole)

    def _padded(self, height: int, width: int) -> Self:
        assert self.pixels is not None
        rows, columns = self.pixels.shape[2:]
        pixels = torch.nn.functional.pad(self.pixels, (0, width - columns, 0, height - rows), value=GREY)
        return replace(self, pixels=pixels, extent=self.extent * torch.tensor([columns / width, rows / height]))


@dataclass(frozen=True)
class Batch:
    """All that a model may know of some images. The true relations are not here, and the labels only in PredCls."""

    packing: Packing
    boxes: Tensor  # [N, 4]
    image_sizes: Tensor  # [N, 2] the width and height of each entity's image
    labels: Tensor  # [N] the given label (annotated, or a detector's), or UNKNOWN
    images: Images | None = None
    features: Features | None = None
    baseline: Scores | None = None  # for a refiner
    label_logits: Tensor | None = None  # [N, C] from the network's detector
    detector_share: Tensor | float = 0  # of `label_logits` in a label's final logit
    label_bias: Tensor | None = None  # [N, C] favours the labels that fit a closed-set detector's class
    box_scores: Tensor | None = None  # [N] a detector's confidence in each box; ranking multiplies it in
    needs_boxes: bool = False  # it has none yet, and the network is to find them
    blank: bool = False  # the counterfactual of `tde`, for which the box and pair encoders give zeros

    @property
    def maps(self) -> tuple[Tensor, ...]:
        """[G, D, h, w] each, the finest first. A relation model gets them if it sets `reads_maps`."""
        return self.images.maps if self.images else ()

    @property
    def map_boxes(self) -> Tensor:
        """[N, 4] as fractions of the maps' width and height."""
        assert self.images is not None
        image = self.packing.node_graph.clamp(max=self.packing.num_graphs - 1)  # padding has no image of its own
        return self.unit_boxes * self.images.extent[image].repeat(1, 2)

    @property
    def unit_boxes(self) -> Tensor:
        """[N, 4] as fractions of the image's width and height."""
        return self.boxes / self.image_sizes.repeat(1, 2)

    def with_labels(self, labels: Tensor) -> Self:
        """The batch with these labels [N] given too, where they are known: `with_labels(targets.labels)` is PredCls."""
        return replace(self, labels=torch.where(labels == UNKNOWN, self.labels, labels))

    def entity_scores(self, logits: Tensor) -> Tensor:
        """[N, C] log-probabilities from [N, C] logits. An entity whose label is given is certain of that label."""
        return with_given_labels(log_probabilities(logits), self.labels)


def with_given_labels(entities: Tensor, labels: Tensor) -> Tensor:
    """Log-probabilities [N, C] in which each known label [N] is certain."""
    classes = torch.arange(entities.shape[1], device=entities.device)
    return torch.where(labels[:, None] == UNKNOWN, entities, (classes != labels[:, None]) * LOG_ZERO)


def log_probabilities(logits: Tensor) -> Tensor:
    """Normalise the last axis, in at least single precision."""
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))


@dataclass(frozen=True)
class TrueBoxes:
    """What a detector learns: every annotated box, also where a relation model gets only a sample of them."""

    boxes: Tensor  # [N, 4] as fractions of the canvas
    labels: Tensor  # [N]
    counts: tuple[int, ...]  # [G] how many each image has


@dataclass(frozen=True)
class Targets:
    """What the loss compares a batch's scores with."""

    labels: Tensor  # [N] UNKNOWN where nothing is to be learned: a given label, or padding
    predicates: Tensor  # [P, R] soft targets: a pair's annotated predicates, or "no relation", sum to 1; unknown is 0
    boxes: TrueBoxes | None = None  # if the batch has its images


def image_sizes_of(graphs: Graphs) -> Floats:
    """[G, 2] each image's width and height; where they are unknown, how far its boxes reach."""
    reach = np.ones((len(graphs), 2), np.float32)
    np.maximum.at(reach, np.repeat(np.arange(len(graphs)), graphs.box_counts), graphs.boxes[:, 2:])
    return np.where(graphs.sizes > 0, graphs.sizes, reach).astype(np.float32)


def as_cached(values: Tensor) -> Tensor:
    """Round to the half precision of the caches, so that a result is the same with them and without."""
    return values.half().to(torch.promote_types(values.dtype, torch.float32))


def map_tensors(function: Callable[..., Tensor], first: T, *others: T) -> T:
    """Apply a function to every tensor in nested dataclasses and tuples, or to like tensors of several."""
    value: Any = first
    if isinstance(first, Tensor):
        value = function(first, *others)
    elif isinstance(first, tuple):
        value = tuple(map_tensors(function, *parts) for parts in zip(value, *others, strict=True))
    elif is_dataclass(first):
        parts = {f.name: [getattr(each, f.name) for each in (first, *others)] for f in fields(first)}
        value = replace(value, **{name: map_tensors(function, *part) for name, part in parts.items()})
    return value


def to_device(value: T, device: torch.device) -> T:
    """Move nested tensors. A copy to a GPU does not make the host wait."""

    def move(tensor: Tensor) -> Tensor:
        if device.type == "cuda" and tensor.is_cpu:
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    return map_tensors(move, value)
