"""Packed batches from a split, gathered from flat tables without a loop over images."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sgp.batch import Batch, Features, Packing, Scores, Targets, frames_of, pair_position, to_device, with_given_labels
from sgp.data.images import load_image
from sgp.graph import UNKNOWN, Graphs, Ints, Task, starts

CPU = torch.device("cpu")
PAIRS_PER_BATCH = 50_000  # outside training, a batch ends here however few images it has
DEVICE_SHARE = 0.5  # tables stay on a GPU if they take less than this share of its free memory

A = TypeVar("A")
B = TypeVar("B")


@dataclass(frozen=True)
class Pictures:
    paths: Sequence[Path]  # [G]
    size: int
    upright: bool

    def __getitem__(self, index: int) -> Tensor:
        return stretch(load_image(self.paths[index], upright=self.upright), self.size)


def stretch(image: Image.Image, size: int) -> Tensor:
    """[3, size, size] uint8: what a backbone sees of an RGB picture."""
    return torch.from_numpy(np.array(image.resize((size, size), Image.Resampling.BILINEAR))).permute(2, 0, 1)


@dataclass(frozen=True)
class Tables:
    """A whole split. The per-graph columns have one more row, for the padding graph."""

    counts: Tensor  # [G + 1]
    first_box: Tensor  # [G + 1]
    first_pair: Tensor  # [G + 1]
    frames: Tensor  # [G + 1, 2]
    boxes: Tensor  # [N, 4]
    labels: Tensor  # [N]
    features: tuple[Tensor, Tensor] | None  # boxes [N, D] and unions [U, D]
    baseline: tuple[Tensor, Tensor] | None  # SGCls entities [N, C]; predicates [P, K, R] for PredCls, then SGCls


@dataclass(frozen=True)
class BatchIndices:
    """What a batch is to hold."""

    images: Ints  # [G] indices into the split
    given: np.ndarray  # [G] bool: whether the image comes with its labels, as in PredCls
    padded: bool = False  # to one of a few fixed shapes

    @classmethod
    def of(cls, images: Ints, task: Task) -> "BatchIndices":
        return cls(images, np.full(len(images), task is Task.PREDCLS))


class Loader:
    """Batches of one split on `device`. Its tables live there if they fit; otherwise they are streamed from disk."""

    def __init__(
        self,
        graphs: Graphs,
        device: torch.device = CPU,
        workers: int = 0,
        pictures: Pictures | None = None,
        features: tuple[Tensor, Tensor] | None = None,
        baseline: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.graphs, self.device, self.workers, self.pictures = graphs, device, workers, pictures
        self.pair_counts = graphs.box_counts * (graphs.box_counts - 1)
        size = sum(table.nbytes for table in (*(features or ()), *(baseline or ())))
        fits = device.type != "cuda" or size < DEVICE_SHARE * torch.cuda.mem_get_info(device)[0]
        self.home = device if fits and pictures is None else CPU

        def at_home(tables: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor] | None:
            return (tables[0].to(self.home), tables[1].to(self.home)) if tables else None

        self.tables = Tables(
            counts=self._tensor(np.append(graphs.box_counts, 0)),
            first_box=self._tensor(np.append(graphs.box_starts[:-1], 0)),
            first_pair=self._tensor(np.append(starts(self.pair_counts)[:-1], 0)),
            frames=self._tensor(np.vstack([frames_of(graphs), np.ones(2, np.float32)])),
            boxes=self._tensor(graphs.boxes),
            labels=self._tensor(graphs.labels),
            features=at_home(features),
            baseline=at_home(baseline),
        )

    def _tensor(self, values: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(np.ascontiguousarray(values)), self.home)

    def in_order(self, batch_size: int) -> list[Ints]:
        """The split cut into runs of at most `batch_size` images, and of bounded memory."""
        ends, pairs = [0], starts(self.pair_counts)
        while (start := ends[-1]) < len(self.graphs):
            affordable = int(np.searchsorted(pairs, pairs[start] + PAIRS_PER_BATCH, side="right")) - 1
            ends.append(max(start + 1, min(start + batch_size, affordable)))
        return np.split(np.arange(len(self.graphs)), ends[1:-1])

    def batches(self, draws: Iterable[BatchIndices]) -> Iterator[Batch]:
        return self._ahead(lambda draw: self._gather(draw)[0], draws)

    def examples(self, draws: Iterable[BatchIndices]) -> Iterator[tuple[Batch, Targets]]:
        """Batches with what they should give."""
        shares, share_row = self._annotated_pairs

        def example(draw: BatchIndices) -> tuple[Batch, Targets]:
            batch, box_row, pair_row = self._gather(draw)
            packing = batch.packing
            learn = (batch.labels == UNKNOWN) & (packing.node_graph < packing.num_graphs)
            labels = torch.where(learn, _take(self.tables.labels, box_row), UNKNOWN)
            real = packing.pair_graph < packing.num_graphs
            return batch, Targets(labels, _take(shares, _take(share_row, pair_row)) * real[:, None])

        return self._ahead(example, draws)

    def _ahead(self, make: Callable[[BatchIndices], B], draws: Iterable[BatchIndices]) -> Iterator[B]:
        """Work that is done on the host, decoding or streaming, runs in threads ahead of the model."""
        workers = self.workers if self.pictures or self.home != self.device else 0
        return (to_device(made, self.device) for made in prefetch(make, draws, workers))

    def _gather(self, draw: BatchIndices) -> tuple[Batch, Tensor, Tensor]:
        """A batch, with the split's row for each of its entities [N] and pairs [P]."""
        tables = self.tables
        shape = int(self.graphs.box_counts[draw.images].sum()), int(self.pair_counts[draw.images].sum())
        shape = fixed_shape(len(draw.images), shape[1]) if draw.padded else shape
        images, given = (
            self._tensor(np.append(draw.images, len(self.graphs))),
            self._tensor(np.append(draw.given, True)),
        )
        packing = Packing.of(tables.counts[images[:-1]], shape)

        node_image, pair_image = images[packing.node_graph], images[packing.pair_graph]
        real_node, real_pair = node_image < len(self.graphs), pair_image < len(self.graphs)
        i, j = packing.node_index[packing.subject] * real_pair, packing.node_index[packing.object] * real_pair
        box_row = tables.first_box[node_image] + packing.node_index * real_node  # padding reads row 0
        pair_row = tables.first_pair[pair_image] + pair_position(i, j, tables.counts[pair_image])
        labels = torch.where(given[packing.node_graph], _take(tables.labels, box_row), UNKNOWN)

        features = baseline = pixels = None
        if tables.features:
            low, high = i.minimum(j), i.maximum(j)  # unions are kept in the order of the pairs with subject < object
            before = low * (2 * tables.counts[pair_image] - low - 1) // 2
            union_row = tables.first_pair[pair_image] // 2 + (before + high - low - 1) * real_pair
            features = Features(
                _take(tables.features[0], box_row).float(), _take(tables.features[1], union_row).float()
            )
        if tables.baseline:
            entities, predicates = tables.baseline
            task = (~given[packing.pair_graph]).long()
            predicates = _take(predicates.flatten(0, 1), pair_row * predicates.shape[1] + task).float()
            baseline = Scores(with_given_labels(_take(entities, box_row).float(), labels), predicates)
        if self.pictures:
            nothing = torch.empty(0, 3, self.pictures.size, self.pictures.size, dtype=torch.uint8)
            pixels = torch.cat([nothing, *(self.pictures[image][None] for image in draw.images)])
        batch = Batch(
            packing, _take(tables.boxes, box_row), tables.frames[node_image], labels, pixels, features, baseline
        )
        return batch, box_row, pair_row

    @cached_property
    def _annotated_pairs(self) -> tuple[Tensor, Tensor]:
        """Each distinct target [*, R], the first being "no relation"; and [P] which of them each pair has."""
        graphs = self.graphs
        kept = graphs.relations[:, 0] != graphs.relations[:, 1]
        graph, (subject, object_, predicate) = graphs.relation_graph[kept], graphs.relations[kept].T
        position = pair_position(*(torch.from_numpy(v) for v in (subject, object_, graphs.box_counts[graph]))).numpy()
        pairs, pair_of_row = np.unique(starts(self.pair_counts)[graph] + position, return_inverse=True)

        shares = np.zeros((len(pairs) + 1, len(graphs.vocabulary.predicates)), np.float32)
        shares[0, 0] = 1
        np.add.at(shares, (pair_of_row + 1, predicate), 1)
        share_row = np.zeros(self.pair_counts.sum(), np.int32)
        share_row[pairs] = 1 + np.arange(len(pairs))
        return self._tensor(shares / shares.sum(1, keepdims=True)), self._tensor(share_row)


def fixed_shape(num_graphs: int, num_pairs: int) -> tuple[int, int]:
    """(N, P) from a short ladder without a top: P is 2 or 3 times a power of two.

    N follows from P: graphs with that many pairs have the most entities when they are all of one size.
    """
    power = 1 << max(num_pairs - 1, 63).bit_length()
    pairs = 3 * power // 4 if num_pairs <= 3 * power // 4 else power
    nodes = (num_graphs + math.sqrt(num_graphs**2 + 4 * num_graphs * pairs)) / 2
    return 8 * (int(nodes) // 8 + 1), pairs


def prefetch(make: Callable[[A], B], items: Iterable[A], workers: int) -> Iterator[B]:
    """`map`, with up to `workers` results being made in threads while the caller works."""
    if not workers:
        yield from map(make, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`. Padding reads row 0, which a table without rows gives as zeros."""
    return table.index_select(0, rows) if len(table) else table.new_zeros(len(rows), *table.shape[1:])
