"""Packed batches from a split's boxes. Indices are worked out on the host, and only cached tables are gathered."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from sgp.batch import (
    Batch,
    Features,
    Packing,
    Scores,
    Targets,
    image_sizes_of,
    map_tensors,
    pair_position,
    to_device,
    with_given_labels,
)
from sgp.data.boxes import Boxes
from sgp.data.images import load_image
from sgp.data.sampling import BatchIndices, fixed_shape
from sgp.data.targets import PredicateTargets
from sgp.errors import SgpError, first_few
from sgp.graph import UNKNOWN, Ints, starts
from sgp.progress import tqdm

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
DEVICE_SHARE = 0.5  # tables stay on a GPU if they take less than this share of its free memory

A = TypeVar("A")
B = TypeVar("B")


class UnreadableImage(SgpError):
    pass


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[Path]  # [G]
    upright: bool
    preprocess: Callable[[Sequence[Image]], Tensor]  # the backbone's
    _sound: set[int] = field(default_factory=set, init=False)  # the images that were decoded

    def pixels(self, images: Ints) -> Tensor:
        try:
            decoded = [load_image(self.paths[image], upright=self.upright) for image in images]
        except SgpError as error:
            raise UnreadableImage(error) from error
        self._sound.update(images.tolist())
        return self.preprocess(decoded)

    def list_unreadable(self, workers: int) -> SgpError:
        """Try every image that has not been decoded yet, so that the user can repair them all at once."""

        def problem(path: Path) -> SgpError | None:
            try:
                load_image(path, upright=self.upright)
            except SgpError as error:
                log.warning("%s", error)
                return error
            return None

        paths = [path for index, path in enumerate(self.paths) if index not in self._sound]
        problems = tqdm(prefetch(problem, paths, workers), "checking images", len(paths), leave=False, delay=1)
        bad = [path for path, error in zip(paths, problems, strict=True) if error]
        return SgpError(
            f"{len(bad):,} of {len(self.paths):,} images cannot be read: {first_few(bad, 20)}. "
            "Repair them and repeat the command; what was cached so far is kept"
        )


@dataclass(frozen=True)
class SplitTensors:
    """What is cached for a whole split, in half precision."""

    maps: Tensor | None = None  # [G, D, h, w]
    features: tuple[Tensor, ...] | None = None  # boxes [N, D] and unions [U, D]
    baseline: tuple[Tensor, ...] | None = None  # entities [N, C]; predicates [P, K, R] with labels given, then without

    @property
    def nbytes(self) -> int:
        return sum(
            each.nbytes for each in (self.maps, *(self.features or ()), *(self.baseline or ())) if each is not None
        )


class Loader:
    """Batches of one split on `device`. Its cached tensors live there if they fit; otherwise they are streamed."""

    def __init__(
        self,
        boxes: Boxes,
        device: torch.device = CPU,
        workers: int = 0,
        cached: SplitTensors | None = None,
        files: ImageFiles | None = None,
    ) -> None:
        self.boxes, self.graphs, self.device, self.workers, self.files = boxes, boxes.graphs, device, workers, files
        self.pair_counts = self.graphs.box_counts * (self.graphs.box_counts - 1)
        self.first_pair, self.image_sizes = starts(self.pair_counts), image_sizes_of(self.graphs)
        cached = cached or SplitTensors()
        fits = device.type != "cuda" or cached.nbytes < DEVICE_SHARE * _free_memory(device)
        self.home = device if fits and files is None else CPU
        if not fits:
            log.info("The caches (%.1f GB) do not fit the GPU, so they are streamed from disk", cached.nbytes / 1e9)
        self.cached = map_tensors(lambda table: table.to(self.home), cached)

    def batches(self, wanted: Iterable[BatchIndices]) -> Iterator[Batch]:
        return self._ahead(lambda indices: self._gather(indices)[0], wanted)

    def examples(self, wanted: Iterable[BatchIndices]) -> Iterator[tuple[Batch, Targets]]:
        """Batches with what they should give."""
        predicates = self._predicate_targets

        def example(indices: BatchIndices) -> tuple[Batch, Targets]:
            batch, box_row, pair_row = self._gather(indices)
            hidden = batch.labels.numpy()[: len(box_row)] == UNKNOWN
            labels = _padded(np.where(hidden, self.graphs.labels[box_row], UNKNOWN), len(batch.labels), UNKNOWN)
            return batch, Targets(labels, predicates.dense(pair_row, len(batch.packing.subject), self.home))

        return self._ahead(example, wanted)

    @cached_property
    def _predicate_targets(self) -> PredicateTargets:
        return PredicateTargets(self.graphs)

    def _ahead(self, make: Callable[[BatchIndices], B], wanted: Iterable[BatchIndices]) -> Iterator[B]:
        """Decoding, streaming and pinning run in threads, ahead of the model."""

        def pinned(indices: BatchIndices) -> B:
            return map_tensors(Tensor.pin_memory, make(indices))

        streamed = self.home != self.device
        workers = self.workers if self.files or streamed else 0
        try:
            for made in prefetch(pinned if streamed else make, wanted, workers):
                yield to_device(made, self.device)
        except UnreadableImage as error:
            assert self.files
            raise self.files.list_unreadable(workers) from error

    def _gather(self, indices: BatchIndices) -> tuple[Batch, Ints, Ints]:
        """A batch, with the split's row for each of its real entities and pairs."""
        graphs, images = self.graphs, indices.images
        counts = graphs.box_counts[images] if indices.boxes is None else np.array([*map(len, indices.boxes)])
        real_nodes, real_pairs = int(counts.sum()), int(counts @ (counts - 1))
        packing = Packing.of(counts, fixed_shape(len(images), real_pairs) if indices.padded else None)
        nodes, pairs = len(packing.node_graph), len(packing.subject)

        node_graph, pair_graph = packing.node_graph.numpy()[:real_nodes], packing.pair_graph.numpy()[:real_pairs]
        box = packing.node_index.numpy()[:real_nodes] if indices.boxes is None else np.concatenate(indices.boxes)
        i, j = (box[end.numpy()[:real_pairs]] for end in (packing.subject, packing.object))
        first_pair, count = self.first_pair[images[pair_graph]], graphs.box_counts[images[pair_graph]]
        box_row, pair_row = graphs.box_starts[images[node_graph]] + box, first_pair + pair_position(i, j, count)

        scores, logits = self.boxes.scores, self.boxes.label_bias
        batch = Batch(
            packing,
            boxes=_padded(graphs.boxes[box_row], nodes),
            image_sizes=_padded(self.image_sizes[images[node_graph]], nodes, 1),
            labels=_padded(np.where(indices.given[node_graph], graphs.labels[box_row], UNKNOWN), nodes),
            pixels=self.files.pixels(images) if self.files else None,
            maps=None if self.cached.maps is None else self._take(self.cached.maps, images, len(images)),
            label_bias=None if logits is None else _padded(logits[box_row].astype(np.float32), nodes),
            box_scores=None if scores is None else _padded(scores[box_row], nodes, 1),
        )
        if self.cached.features:
            low, high = np.minimum(i, j), np.maximum(i, j)  # unions are in the order of the pairs with subject < object
            union_row = first_pair // 2 + low * (2 * count - low - 1) // 2 + high - low - 1
            boxes, unions = self.cached.features
            features = Features(self._take(boxes, box_row, nodes), self._take(unions, union_row, pairs))
            batch = replace(batch, features=features)
        if self.cached.baseline:
            entities, predicates = self.cached.baseline
            entities = with_given_labels(self._take(entities, box_row, nodes), to_device(batch.labels, self.home))
            rows = pair_row * predicates.shape[1] + ~indices.given[pair_graph]
            batch = replace(batch, baseline=Scores(entities, self._take(predicates.flatten(0, 1), rows, pairs)))
        return batch, box_row, pair_row

    def _take(self, table: Tensor, rows: Ints, length: int) -> Tensor:
        """`table[rows]` in single precision, padded to `length` with row 0, or with zeros if the table is empty."""
        if not len(table):
            return table.new_zeros(length, *table.shape[1:], dtype=torch.float32)
        return table.index_select(0, to_device(_padded(rows, length), self.home)).float()


def prefetch(
    make: Callable[[A], B],
    items: Iterable[A],
    workers: int,
    ahead: int = 0,
    executor: Callable[[int], Executor] = ThreadPoolExecutor,
) -> Iterator[B]:
    """`map`, with `workers` threads making results while the caller works: one each, or `ahead` if that is more."""
    if not workers:
        yield from map(make, items)
        return
    with executor(workers) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > max(workers, ahead):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _free_memory(device: torch.device) -> int:
    """The driver counts the blocks that torch keeps for reuse as taken."""
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def _padded(rows: np.ndarray, length: int, value: int = 0) -> Tensor:
    padded = np.full((length, *rows.shape[1:]), value, rows.dtype)
    padded[: len(rows)] = rows
    return torch.from_numpy(padded)
