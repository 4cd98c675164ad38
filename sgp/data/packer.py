"""The one way from boxes to a `Batch` and its `Targets`. Indices are worked out on the host, without a loop."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sgp.batch import Batch, Images, Packing, Targets, TrueBoxes, image_sizes_of, pair_position
from sgp.data.boxes import Boxes
from sgp.data.sampling import BatchIndices, fixed_shape, sample_boxes
from sgp.data.targets import PredicateTargets
from sgp.graph import UNKNOWN, Ints, Task, expand, starts


@dataclass(frozen=True)
class Rows:
    """Where a batch's real entities and pairs stand among all those of the packer's images."""

    boxes: Ints  # [N]
    pairs: Ints  # [P] among the ordered pairs
    unordered: Ints  # [P] among the pairs with subject < object
    given: np.ndarray  # [P] bool: whether the pair's labels are given


class Packer:
    def __init__(self, boxes: Boxes) -> None:
        self.boxes, self.graphs = boxes, boxes.graphs
        self.first_pair = starts(self.graphs.box_counts * (self.graphs.box_counts - 1))
        self.image_sizes = image_sizes_of(self.graphs)
        self._has_relations = self.graphs.relation_counts > 0 if boxes.has_relations is None else boxes.has_relations
        self._true_labels = self.graphs.labels if boxes.true_labels is None else boxes.true_labels

    def batch(self, indices: BatchIndices) -> tuple[Batch, Rows]:
        graphs, images, sample = self.graphs, indices.images, sample_boxes(self.graphs, indices)
        counts = graphs.box_counts[images] if sample is None else np.array([*map(len, sample)])
        real_nodes, real_pairs = int(counts.sum()), int(counts @ (counts - 1))
        packing = Packing.of(counts, fixed_shape(len(images), real_pairs) if indices.padded else None)
        nodes = len(packing.node_graph)

        node_graph, pair_graph = packing.node_graph.numpy()[:real_nodes], packing.pair_graph.numpy()[:real_pairs]
        box = packing.node_index.numpy()[:real_nodes] if sample is None else np.concatenate(sample)
        i, j = (box[end.numpy()[:real_pairs]] for end in (packing.subject, packing.object))
        first_pair, count = self.first_pair[images[pair_graph]], graphs.box_counts[images[pair_graph]]
        low, high = np.minimum(i, j), np.maximum(i, j)
        rows = Rows(
            boxes=graphs.box_starts[images[node_graph]] + box,
            pairs=first_pair + pair_position(i, j, count),
            unordered=first_pair // 2 + low * (2 * count - low - 1) // 2 + high - low - 1,
            given=indices.given[pair_graph],
        )
        scores, bias = self.boxes.scores, self.boxes.label_bias
        batch = Batch(
            packing,
            boxes=padded(graphs.boxes[rows.boxes], nodes),
            image_sizes=padded(self.image_sizes[images[node_graph]], nodes, 1),
            labels=padded(np.where(indices.given[node_graph], graphs.labels[rows.boxes], UNKNOWN), nodes),
            label_bias=None if bias is None else padded(bias[rows.boxes].astype(np.float32), nodes),
            box_scores=None if scores is None else padded(scores[rows.boxes], nodes, 1),
        )
        return batch, rows

    def targets(self, indices: BatchIndices, batch: Batch, rows: Rows, device: torch.device) -> Targets:
        """The dense table of predicates is made on `device`, since it is nearly all zeros."""
        graphs, hidden = self.graphs, batch.labels.numpy()[: len(rows.boxes)] == UNKNOWN
        labels = padded(np.where(hidden, self._true_labels[rows.boxes], UNKNOWN), len(batch.labels), UNKNOWN)
        is_annotated = self._has_relations[indices.images[batch.packing.pair_graph.numpy()[: len(rows.pairs)]]]
        targets = Targets(labels, self._predicates.dense(rows.pairs, is_annotated, len(batch.packing.subject), device))
        if batch.images is None:
            return targets
        counts = graphs.box_counts[indices.images]
        image, every = expand(graphs.box_starts[indices.images], counts)
        scale = (batch.images.extent / batch.images.sizes)[image].repeat(1, 2)
        boxes, labels = torch.from_numpy(graphs.boxes[every]), torch.from_numpy(graphs.labels[every])
        return replace(targets, boxes=TrueBoxes(boxes * scale, labels, tuple(counts.tolist())))

    @cached_property
    def _predicates(self) -> PredicateTargets:
        return PredicateTargets(self.graphs)


def pack(boxes: Boxes, images: Images | None = None) -> Batch:
    """All of these boxes, with whatever labels they have."""
    batch, _ = Packer(boxes).batch(BatchIndices.of(np.arange(len(boxes.graphs)), Task.SGDET))
    return replace(batch, images=images)


def without_boxes(images: Images) -> Batch:
    """A batch whose boxes the network is to find."""
    packing, nothing = Packing.of([0] * len(images.sizes)), torch.empty(0, 4)
    return Batch(packing, nothing, nothing[:, :2], packing.node_graph, images, needs_boxes=True)


def padded(rows: np.ndarray, length: int, value: int = 0) -> Tensor:
    longer = np.full((length, *rows.shape[1:]), value, rows.dtype)
    longer[: len(rows)] = rows
    return torch.from_numpy(longer)
