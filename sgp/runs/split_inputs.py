"""A network's batches for one split. This is the only code that knows of the caches.

A cache remembers the output of a frozen first part of the network: maps, boxes, features or a baseline's scores.
Features of annotated boxes are always kept, and each of the others where it fits `trainer.cache_gb`; 0 turns every
cache off. A cache is named by the identity of all that went into it, so a stale one is never found.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from torch import Tensor

from sgp.batch import Batch, to_device
from sgp.data import cache
from sgp.data.boxes import Boxes
from sgp.data.cache import Shapes
from sgp.data.examples import ImageFormat
from sgp.data.loader import ImageFiles, Loader, Tables, prefetch
from sgp.data.packer import without_boxes
from sgp.data.provenance import images_digest
from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.graph import Ints, Task, Vocabulary
from sgp.identity import identity
from sgp.models.network import SceneGraphNet, as_baseline
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches

if TYPE_CHECKING:
    from sgp.data.transforms import Transform

log = logging.getLogger(__name__)

SCORING_FACTOR = 16  # times as many images at once as through a backbone; a batch's pairs are bounded anyway
BOX_COLUMNS = ("box_starts", "boxes", "labels")
HostRows = tuple[list[Tensor], Callable[[], None] | None]  # what `Runtime.to_host` gives


def check_vocabulary(ours: Vocabulary, store: Store) -> None:
    if ours != (theirs := store.vocabulary):
        differing = sorted({*ours.labels, *ours.predicates} ^ {*theirs.labels, *theirs.predicates})
        cause = f"only one of them has {first_few(differing)}" if differing else "the names are in another order"
        raise SgpError(f"the run has another vocabulary than {store.path}: {cause}. init_from=RUN adapts a run")


@dataclass(frozen=True)
class SplitInputs:
    """On the split's annotated boxes, or on `given` ones. The network must be on the runtime's device."""

    net: SceneGraphNet
    store: Store
    split: str
    runtime: Runtime
    given: Boxes | None = None

    def loader(self, transform: "Transform | None" = None) -> Loader:
        """Batches that enter the network as late as they can. Missing caches are built first."""
        net, models = self.net, [model for model in (self.net.relation_model, self.net.refiner) if model]
        if transform:
            return replace(self.pixel_loader(), transform=transform, workers=self.runtime.augmenting_workers)
        if net.backbone and not (self._has_frozen_features and self._keeps_features):
            return self.image_loader()
        loader = self.image_loader() if any(model.reads_maps for model in models) else self._loader()
        tables = loader.tables
        varies = net.learns("relation_model") or (net.baseline_dropout and self.split == "train")
        if net.refiner and not varies and self._fits(self._score_shapes):
            tables = replace(tables, baseline=self._baseline_scores())
        if net.backbone and (not tables.baseline or models[-1].reads_features):
            tables = replace(tables, features=self._features())
        return replace(loader, tables=tables)

    def image_loader(self) -> Loader:
        """Batches with their feature maps, or else with their pixels."""
        net = self.net
        needs_pixels = net.learns("pyramid") or self._format.varies or (net.pooler and net.pooler.reads_pixels)
        maps = () if needs_pixels else self._maps()
        return replace(self._loader(Tables(maps)), image_format=self._format) if maps else self.pixel_loader()

    def detecting_loader(self) -> Loader:
        """Batches for SGDet: with the boxes that a frozen detector found, or else for the network to find them."""
        if self._is_detector_frozen and self.runtime.cache_gb:
            return replace(self, given=self.detected_boxes()).loader()
        return self._finding_loader()

    def detected_boxes(self) -> Boxes:
        """Of a frozen detector, on every process."""
        net, truth, runtime = self.net, self.store.split(self.split), self.runtime
        finder = net.box_network or net
        made_by = finder.identity("detector") if isinstance(finder, SceneGraphNet) else finder.state_dict()
        name = self._name("boxes", made_by, net.selection.settings, net.vocabulary.labels, net.backbone is None)
        path = self._path(name).with_suffix(".npz")
        if not runtime.cache_gb or (columns := runtime.on_main(lambda: cache.read_arrays(path))) is None:
            found = map_batches(net.find_boxes, self._finding_loader(), Task.SGDET, runtime, 1, title="boxes")
            parts = [boxes for _, boxes in found]
            columns = runtime.on_main(lambda: _columns(Boxes.joined(parts)))
            if runtime.cache_gb:
                runtime.on_main(lambda: cache.write_arrays(path, columns))
        own: dict[str, Any] = {name: columns[name] for name in BOX_COLUMNS}
        graphs = replace(truth, **own, relation_starts=0 * truth.relation_starts, relations=truth.relations[:0])
        return Boxes(graphs, columns["scores"], columns.get("label_bias"))

    @property
    def _boxes(self) -> Boxes:
        return self.given or Boxes(self.store.split(self.split))

    @property
    def _format(self) -> ImageFormat:
        return self.net.image_format(for_boxes=False)

    @property
    def _is_detector_frozen(self) -> bool:
        return self.net.box_network is not None or not self.net.learns("detector")

    @property
    def _has_frozen_features(self) -> bool:
        net = self.net
        return net.pooler is not None and not net.learns("pooler") and not (net.detector and net.learns("detector"))

    def _loader(self, tables: Tables = Tables()) -> Loader:  # noqa: B008  it is frozen
        return Loader(self._boxes, self.runtime.device, self.runtime.workers, tables)

    def pixel_loader(self) -> Loader:
        files = ImageFiles(self.store.image_paths(self.split), self.store.origin.upright)
        return replace(self._loader(), image_format=self._format, files=files)

    def _finding_loader(self) -> Loader:
        net, image_format = self.net, self.net.image_format(for_boxes=True)
        if image_format == self._format:
            loader = self.image_loader()
        else:
            loader = replace(self.pixel_loader(), image_format=image_format)
        return replace(loader, boxes_to_find=net.selection.settings.max_boxes or 0)

    def _maps(self) -> tuple[Tensor, ...]:
        """[G, D, h, w] each; none if they are over the budget. They do not depend on the boxes."""
        if not self.runtime.cache_gb:
            return ()
        net, annotated = self.net, replace(self, given=None)
        path = annotated._path(name := annotated._name("maps", net.identity("pyramid")))
        if self.runtime.on_main(lambda: cache.is_whole(path)):
            return cache.map_tables(path)
        blank = without_boxes(self._format(Image.new("RGB", (1, 1)), (1, 1)))
        of_one = net.with_maps(to_device(blank, self.runtime.device)).maps
        shapes = {f"maps{level}": (len(self._boxes.graphs), *each.shape[1:]) for level, each in enumerate(of_one)}
        if not self._fits(shapes):
            return ()
        return annotated._cached(name, shapes, lambda batch: net.with_maps(batch).maps, annotated.pixel_loader)

    def _features(self) -> tuple[Tensor, ...]:
        net = self.net

        def extract(batch: Batch) -> list[Tensor]:
            batch = net.with_features(net.with_maps(batch))
            assert batch.features and net.pooler
            unions = batch.features.unions
            unions = unions[batch.packing.unordered_pairs()[0]] if net.pooler.symmetric else unions
            return [batch.features.boxes, unions, *([] if batch.label_logits is None else [batch.label_logits])]

        # A detector reads the maps on other boxes too, so they are worth keeping.
        loader = self.image_loader if net.detector else self.pixel_loader
        return self._cached(self._name("features", net.identity("pooler")), self._feature_shapes, extract, loader)

    def _baseline_scores(self) -> tuple[Tensor, ...]:
        """Entities [N, C], and predicates [P, K, R]: with labels given and, if K is 2, without them."""
        net, shapes, baseline = self.net.up_to("relation_model"), self._score_shapes, self.net.relation_model
        assert baseline is not None

        def score(batch: Batch) -> tuple[Tensor, ...]:
            batch = net.with_features(net.with_maps(batch))
            both = baseline.with_and_without_labels(batch) if shapes["predicates"][1] == 2 else [baseline(batch)]
            scores = [as_baseline(each) for each in both]
            return scores[-1].entities, torch.stack([each.predicates for each in scores], dim=1)

        name = self._name("probabilities", net.identity("relation_model"))
        return self._cached(name, shapes, score, replace(self, net=net).loader)

    @property
    def _feature_shapes(self) -> Shapes:
        counts, pooler = self._boxes.graphs.box_counts, self.net.pooler
        assert pooler is not None
        unions = int(counts @ (counts - 1)) // (2 if pooler.symmetric else 1)
        shapes = {"boxes": (counts.sum(), pooler.width), "unions": (unions, pooler.width)}
        return shapes | ({"label_logits": (counts.sum(), pooler.num_labels)} if self.net.detector else {})

    @property
    def _score_shapes(self) -> Shapes:
        counts, names = self._boxes.graphs.box_counts, self.net.vocabulary
        predicates = int(counts @ (counts - 1)), 1 if self.given or not self.net.backbone else 2, len(names.predicates)
        return {"entities": (counts.sum(), len(names.labels)), "predicates": predicates}

    def _fits(self, shapes: Shapes) -> bool:
        return 2 * sum(map(math.prod, shapes.values())) < 1e9 * self.runtime.cache_gb

    @property
    def _keeps_features(self) -> bool:
        return self.runtime.cache_gb > 0 and (self.given is None or self._fits(self._feature_shapes))

    def _name(self, kind: str, *made_by: object) -> str:
        """Without the images, so that an unfinished cache outlives the repair of one that it has not reached."""
        given = self.given and _columns(self.given)
        return f"{kind}-{self.split}-{identity(cache.VERSION, self.store.fingerprint, given, made_by)}"

    def _path(self, name: str) -> Path:
        return self.store.cache / f"{name}-{self._images_digest(None)}.h5"

    def _images_digest(self, count: int | None) -> str:
        has_pixels = self.net.backbone or self.net.box_network
        return images_digest(self.store, self.split, count) if has_pixels else "none"

    def _cached(
        self, name: str, shapes: Shapes, compute: Callable[[Batch], Sequence[Tensor]], loader: Callable[[], Loader]
    ) -> tuple[Tensor, ...]:
        """The tables of a cache, which `compute` first fills, batch by batch, if it is absent or damaged."""
        runtime, path, unfinished = self.runtime, self._path(name), self.store.cache / f".{name}.partial"

        def is_ours_to_write() -> bool:
            if not cache.is_whole(path):
                held.enter_context(cache.lock(unfinished))  # another job may finish it meanwhile
            return not cache.is_whole(path)

        def begin() -> int:
            writers.append(cache.Writer(unfinished, shapes, self._images_digest))
            return writers[0].header.images

        def rows(batch: Batch) -> HostRows:
            return runtime.to_host([table.half() for table in compute(batch)])

        writers: list[cache.Writer] = []  # process 0 has one
        with ExitStack() as held:
            if runtime.on_main(is_ours_to_write):
                source, done = loader(), runtime.on_main(begin)
                log.info("Writing %s%s", path, f", from image {done + 1:,} on" * bool(done))
                size, title = SCORING_FACTOR * runtime.extraction_batch, f"{name.partition('-')[0]} of {self.split}"
                left = range(done, len(source.graphs))
                blocks = map_batches(rows, source, Task.PREDCLS, runtime, size, title=title, images=left)
                if runtime.is_main:
                    write_behind(writers[0], blocks, path)
                else:
                    deque(blocks, maxlen=0)
                runtime.gather(None)  # the others wait until the file is whole
        return cache.map_tables(path)


def _columns(boxes: Boxes) -> dict[str, Any]:
    columns = {name: getattr(boxes.graphs, name) for name in BOX_COLUMNS} | {"scores": boxes.scores}
    return columns | ({} if boxes.label_bias is None else {"label_bias": boxes.label_bias})


def write_behind(writer: cache.Writer, blocks: Iterable[tuple[Ints, HostRows]], path: Path) -> None:
    """A thread waits for each block, checks it and writes it, while the main thread starts the next batch."""

    def append(block: tuple[Ints, HostRows]) -> None:
        images, (tables, wait) = block
        if wait:
            wait()
        writer.append(range(int(images[0]), int(images[-1]) + 1), tables)

    try:
        deque(prefetch(append, blocks, workers=1), maxlen=0)
    finally:
        writer.save()
    writer.finish(path)
