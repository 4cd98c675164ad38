"""Batches of one split: its boxes, with their images or with the rows of cached tables."""

import logging
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils.data import DataLoader

from sgp.batch import Batch, Features, Images, Scores, Targets, map_tensors, to_device, with_given_labels
from sgp.data.boxes import Boxes
from sgp.data.examples import Example, ImageFormat
from sgp.data.images import load_image, to_rgb
from sgp.data.packer import Packer, Rows, padded, without_boxes
from sgp.data.sampling import BatchIndices
from sgp.errors import SgpError, first_few
from sgp.graph import Graphs, Ints
from sgp.progress import tqdm

if TYPE_CHECKING:
    from sgp.data.transforms import Transform

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
DEVICE_SHARE = 0.5  # tables stay on a GPU if they take less than this share of its free memory

A = TypeVar("A")
B = TypeVar("B")


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[Path]  # [G]
    upright: bool

    def list_unreadable(self, workers: int) -> SgpError | None:
        """Try every image, so that the user can repair them all at once."""

        def is_unreadable(path: Path) -> bool:
            try:
                load_image(path, upright=self.upright, at_least=1)
            except SgpError as error:
                log.warning("%s", error)
                return True
            return False

        checks = prefetch(is_unreadable, self.paths, workers)
        found = tqdm(checks, "checking images", len(self.paths), leave=False, delay=1)
        if not (bad := [path for path, unreadable in zip(self.paths, found, strict=True) if unreadable]):
            return None
        return SgpError(
            f"{len(bad):,} of {len(self.paths):,} images cannot be read: {first_few(bad, 20)}. "
            "Repair them and repeat the command; what was cached so far is kept"
        )


@dataclass(frozen=True)
class Tables:
    """What is cached for a whole split, in half precision."""

    maps: tuple[Tensor, ...] = ()  # [G, D, h, w] each
    features: tuple[Tensor, ...] = ()  # boxes [N, D]; unions [U, D] or [P, D]; a detector's label logits [N, C]
    baseline: tuple[Tensor, ...] = ()  # entities [N, C]; predicates [P, K, R] with labels given, then without

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in (*self.maps, *self.features, *self.baseline))


@dataclass
class Loader:
    """Batches on `device`. The tables live there if they fit; otherwise they are streamed."""

    boxes: Boxes
    device: torch.device = CPU
    workers: int = 0
    tables: Tables = Tables()
    image_format: ImageFormat | None = None  # if batches are to have their images: from `files`, or as cached maps
    files: ImageFiles | None = None
    transform: "Transform | None" = None
    boxes_to_find: int = 0  # above 0, batches come without boxes, and the network finds up to this many in an image

    def __post_init__(self) -> None:
        self.graphs, self.packer = self.boxes.graphs, Packer(self.boxes)
        fits = self.device.type != "cuda" or self.tables.nbytes < DEVICE_SHARE * _free_memory(self.device)
        self.home = self.device if fits and self.files is None else CPU
        if not fits:
            log.info("The caches (%.1f GB) do not fit the GPU, so they are streamed", self.tables.nbytes / 1e9)
        self.tables = map_tensors(lambda table: table.to(self.home), self.tables)

    @property
    def box_counts(self) -> Ints:
        """[G] the most that each image's batch will have."""
        return np.full(len(self.graphs), self.boxes_to_find) if self.boxes_to_find else self.graphs.box_counts

    def batches(self, wanted: Iterable[BatchIndices]) -> Iterator[Batch]:
        return self._ahead(self._batch, wanted)

    def examples(self, wanted: Iterable[BatchIndices]) -> Generator[tuple[Batch, Targets]]:
        """Batches with what they should give."""
        return self._ahead(self._example, wanted)

    def _ahead(self, make: Callable[[BatchIndices], B], wanted: Iterable[BatchIndices]) -> Generator[B]:
        """Decoding, transforms, streaming and pinning run ahead of the network."""
        streamed = self.home != self.device
        workers = self.workers if self.files or streamed else 0
        made: Iterable[B]
        if self.transform:  # in processes, since threads would share torch's random generator
            options: dict[str, Any] = {"dataset": list(wanted), "batch_size": None, "collate_fn": make}
            made = DataLoader(
                **options, num_workers=workers, worker_init_fn=_ignore_sigterm, generator=torch.Generator()
            )
        elif streamed and self.device.type == "cuda":
            made = prefetch(lambda indices: map_tensors(Tensor.pin_memory, make(indices)), wanted, workers)
        else:
            made = prefetch(make, wanted, workers)
        try:
            yield from (to_device(each, self.device) for each in made)
        except SgpError as error:
            raise (self.files and self.files.list_unreadable(workers)) or error from None

    def _batch(self, indices: BatchIndices) -> Batch:
        images = self._images(indices.images)
        if self.boxes_to_find and images:
            return without_boxes(images)
        return self._with_tables(*self.packer.batch(indices), images)

    def _example(self, indices: BatchIndices) -> tuple[Batch, Targets]:
        packer, images = self._transformed(indices) if self.transform and len(indices.images) else (self.packer, None)
        if images:
            indices = replace(indices, images=np.arange(len(indices.images)))
        else:
            images = self._images(indices.images)
        batch, rows = packer.batch(indices)
        batch = self._with_tables(batch, rows, images)
        return batch, packer.targets(indices, batch, rows, self.home)

    def _decoded(self, image: int) -> Image | None:
        if self.files is None or self.image_format is None:
            return None
        return load_image(self.files.paths[image], upright=self.files.upright, at_least=self.image_format.least_side)

    def _images(self, rows: Ints) -> Images | None:
        if self.image_format is None:
            return None
        sizes, wanted = self.packer.image_sizes, rows.tolist() or [0]  # a process may get none of a batch's images
        images = Images.joined([self.image_format(self._decoded(row), tuple(sizes[row].tolist())) for row in wanted])
        images = images if len(rows) else map_tensors(lambda tensor: tensor[:0], images)
        return replace(images, maps=tuple(self._take(table, rows, len(rows)) for table in self.tables.maps))

    def _transformed(self, indices: BatchIndices) -> tuple[Packer, Images]:
        assert self.transform and self.image_format
        graphs, images = [], []
        for row in indices.images.tolist():
            image = self._decoded(row)
            assert image is not None
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(
                    int(np.random.default_rng([*indices.seed[:3], row]).integers(2**62))
                )
                example = self.transform(Example.of(image, self.graphs[row]))
            graphs.append(example.graph(self.graphs[row]))
            rgb = example.image if example.image.mode == "RGB" else to_rgb(example.image)
            images.append(self.image_format(rgb, rgb.size))
        return Packer(Boxes(Graphs.of(self.graphs.vocabulary, graphs))), Images.joined(images)

    def _with_tables(self, batch: Batch, rows: Rows, images: Images | None) -> Batch:
        nodes, pairs, batch = len(batch.boxes), len(batch.packing.subject), replace(batch, images=images)
        if self.tables.features:
            boxes, unions, *logits = self.tables.features
            union_rows = rows.pairs if len(unions) == self.packer.first_pair[-1] else rows.unordered
            features = Features(self._take(boxes, rows.boxes, nodes), self._take(unions, union_rows, pairs))
            label_logits = self._take(logits[0], rows.boxes, nodes) if logits else None
            batch = replace(batch, features=features, label_logits=label_logits)
        if self.tables.baseline:
            entities, predicates = self.tables.baseline
            entities = with_given_labels(self._take(entities, rows.boxes, nodes), to_device(batch.labels, self.home))
            of_task = rows.pairs * predicates.shape[1] + ~rows.given
            batch = replace(batch, baseline=Scores(entities, self._take(predicates.flatten(0, 1), of_task, pairs)))
        return batch

    def _take(self, table: Tensor, rows: Ints, length: int) -> Tensor:
        """`table[rows]` in single precision, padded to `length` with row 0, or with zeros if the table is empty."""
        if not len(table):
            return table.new_zeros(length, *table.shape[1:], dtype=torch.float32)
        return table.index_select(0, to_device(padded(rows, length), self.home)).float()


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


def _ignore_sigterm(_: int) -> None:
    """torchrun and Slurm signal the workers too, and their death would end training before it has saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _free_memory(device: torch.device) -> int:
    """The driver counts the blocks that torch keeps for reuse as taken."""
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle
