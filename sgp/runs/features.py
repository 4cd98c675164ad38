"""A model's inputs for one split: whatever is frozen is computed once, and cached.

Features and probabilities on annotated boxes are always cached. Feature maps, and anything on detected boxes, are far
larger: they are cached where they fit `trainer.cache_gb`, and computed for each batch where they do not. A cache's name
is a digest of all that went into it, the images' content included, so one that is out of date is never found.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from sgp.batch import Batch, to_device
from sgp.data import cache
from sgp.data.boxes import Boxes
from sgp.data.cache import Shapes
from sgp.data.loader import ImageFiles, Loader, SplitTensors, prefetch
from sgp.data.provenance import images_digest
from sgp.data.sampling import in_order
from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.graph import UNKNOWN, Ints, Task
from sgp.identity import identity
from sgp.models.backbones.backbone import Backbone
from sgp.models.base import Model
from sgp.models.detectors.token_detector import Detector
from sgp.models.inputs import baseline_scores, feature_detector, pooled_features
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches

log = logging.getLogger(__name__)

EXPORT_FACTOR = 16  # times as many images at once as through a backbone; a batch's pairs are bounded anyway
SIZE_KEY = "trainer.extraction_batch"
HostRows = tuple[list[Tensor], Callable[[], None] | None]  # what `Runtime.to_host` gives


def check_vocabulary(model: Model, store: Store) -> None:
    ours, theirs = model.vocabulary, store.vocabulary
    if ours != theirs:
        differing = sorted({*ours.labels, *ours.predicates} ^ {*theirs.labels, *theirs.predicates})
        cause = f"only one of them has {first_few(differing)}" if differing else "the names are in another order"
        raise SgpError(f"the run has another vocabulary than {store.path}: {cause}. init_from=RUN adapts a run")


@dataclass(frozen=True)
class SplitInputs:
    """One split of a store, on its annotated boxes or on `detected` ones. Models must be on the runtime's device."""

    store: Store
    split: str
    runtime: Runtime
    detected: Boxes | None = None

    @cached_property
    def boxes(self) -> Boxes:
        return self.detected or Boxes(self.store.split(self.split))

    def loader(self, model: Model) -> Loader:
        """Batches for this model. Missing caches are built first."""
        check_vocabulary(model, self.store)
        backbone, baseline = model.backbone, model.baseline
        if backbone is not None and (isinstance(model, Detector) or backbone.trainable):
            return self.image_loader(backbone, cache_maps=True)
        shapes = (self._feature_shapes(backbone) if backbone else {}) | (
            self._score_shapes(baseline) if baseline else {}
        )
        if self.detected and not self._fits(shapes):
            return self.image_loader(backbone, cache_maps=bool(feature_detector(model))) if backbone else self._loader()
        reads_features = backbone is not None and (model.reads_features or model.builds_on == "backbone")
        features = self.features(model) if reads_features else None
        return self._loader(
            SplitTensors(features=features, baseline=self.probabilities(baseline) if baseline else None)
        )

    def image_loader(self, backbone: Backbone, *, cache_maps: bool) -> Loader:
        """Batches with pixels; or with cached feature maps, if those are asked for, frozen, and within the budget."""
        if cache_maps and not backbone.trainable and (maps := self._maps(backbone)) is not None:
            return self._loader(SplitTensors(maps=maps))
        files = ImageFiles(self.store.image_paths(self.split), self.store.origin.upright, backbone.preprocess)
        return self._loader(files=files)

    def features(self, model: Model) -> tuple[Tensor, ...]:
        """Pooled features of boxes [N, D] and of unions [U, D]."""
        backbone, detector = model.backbone, feature_detector(model)
        assert backbone is not None

        def extract(batch: Batch) -> tuple[Tensor, ...]:
            features = pooled_features(model, replace(batch, maps=backbone.maps_of(batch)))
            return features.boxes, features.unions[batch.packing.unordered_pairs()[0]]

        name = self._name("features", backbone.fingerprint(), detector and identity(detector.state_dict()))
        shapes, size = self._feature_shapes(backbone), self.runtime.extraction_batch
        return self._cached(name, shapes, extract, lambda: self.image_loader(backbone, cache_maps=bool(detector)), size)

    def probabilities(self, baseline: Model) -> tuple[Tensor, ...]:
        """The baseline's log-probabilities: predicates [P, K, R] with labels given and, if K is 2, without them.

        Its entities [N, C] are those of the last of these.
        """
        shapes, backbone = self._score_shapes(baseline), baseline.backbone

        def export(batch: Batch) -> tuple[Tensor, ...]:
            unlabelled = replace(batch, labels=torch.full_like(batch.labels, UNKNOWN))
            scores = [baseline_scores(baseline, each) for each in (batch, unlabelled)[: shapes["predicates"][1]]]
            return scores[-1].entities, torch.stack([each.predicates for each in scores], dim=1)

        def loader() -> Loader:
            return self._loader(SplitTensors(features=self.features(baseline) if backbone else None))

        spec, weights = baseline.spec, identity(baseline.state_dict())
        name = self._name("probabilities", spec.target, spec.settings, weights, backbone and backbone.fingerprint())
        size = EXPORT_FACTOR * self.runtime.extraction_batch
        return self._cached(name, shapes, export, loader, size, pixels=backbone is not None)

    def cache_path(self, kind: str, *made_by: object) -> Path:
        """For anything that is computed from this split's images and boxes."""
        return self._path(self._name(kind, *made_by))

    def _name(self, kind: str, *made_by: object) -> str:
        """Without the images, so that an unfinished cache outlives the repair of one that it has not reached."""
        boxes = self.detected.fingerprint() if self.detected else None
        return f"{kind}-{self.split}-{identity(cache.VERSION, self.store.fingerprint, boxes, made_by)}"

    def _path(self, name: str, pixels: bool = True) -> Path:
        return self.store.cache / (f"{name}-{images_digest(self.store, self.split)}.h5" if pixels else f"{name}.h5")

    def _maps(self, backbone: Backbone) -> Tensor | None:
        """[G, D, h, w], or None if they are over the budget. They do not depend on the boxes."""
        annotated = replace(self, detected=None)
        path = annotated._path(name := annotated._name("maps", backbone.fingerprint()))
        if self.runtime.on_main(lambda: cache.is_whole(path)):
            return cache.map_tables(path)[0]
        with torch.no_grad():
            one = backbone.feature_map(to_device(backbone.preprocess([Image.new("RGB", (1, 1))]), self.runtime.device))
        if not self._fits(shapes := {"maps": (len(self.boxes.graphs), *one.shape[1:])}):
            return None
        return annotated._cached(
            name,
            shapes,
            lambda batch: [backbone.feature_map(batch.pixels)],
            lambda: annotated.image_loader(backbone, cache_maps=False),
            self.runtime.extraction_batch,
        )[0]

    def _loader(self, cached: SplitTensors | None = None, files: ImageFiles | None = None) -> Loader:
        return Loader(self.boxes, self.runtime.device, self.runtime.workers, cached, files)

    def _feature_shapes(self, backbone: Backbone) -> dict[str, tuple[int, ...]]:
        counts, width = self.boxes.graphs.box_counts, backbone.settings.width
        return {"boxes": (counts.sum(), width), "unions": (int(counts @ (counts - 1)) // 2, width)}

    def _score_shapes(self, baseline: Model) -> dict[str, tuple[int, ...]]:
        counts, tasks = self.boxes.graphs.box_counts, 1 if self.detected or baseline.backbone is None else 2
        predicates = int(counts @ (counts - 1)), tasks, baseline.num_predicates
        return {"entities": (counts.sum(), baseline.num_labels), "predicates": predicates}

    def _fits(self, shapes: Shapes) -> bool:
        return 2 * sum(map(math.prod, shapes.values())) <= 1e9 * self.runtime.cache_gb

    def _cached(
        self,
        name: str,
        shapes: Shapes,
        compute: Callable[[Batch], Sequence[Tensor]],
        loader: Callable[[], Loader],
        batch_size: int,
        pixels: bool = True,
    ) -> tuple[Tensor, ...]:
        """The tables of a cache, which `compute` first fills, batch by batch, if it is absent or damaged."""
        runtime, path, unfinished = self.runtime, self._path(name, pixels), self.store.cache / f".{name}.partial"

        def is_ours_to_write() -> bool:
            if not cache.is_whole(path):
                held.enter_context(cache.lock(unfinished))  # another job may finish it meanwhile
            return not cache.is_whole(path)

        def begin() -> int:
            writers.append(
                cache.Writer(unfinished, shapes, lambda n: images_digest(self.store, self.split, n) if pixels else "")
            )
            return writers[0].header.images

        def rows(batch: Batch) -> HostRows:
            return runtime.to_host([table.half() for table in compute(batch)])

        writers: list[cache.Writer] = []  # process 0 has one
        with ExitStack() as held:
            if runtime.on_main(is_ours_to_write):
                load, done = loader().batches, runtime.on_main(begin)
                log.info("Writing %s%s", path, f", from image {done + 1:,} on" * bool(done))
                batches = [each[each >= done] for each in in_order(self.boxes.graphs, batch_size) if each[-1] >= done]
                title = f"{name.partition('-')[0]} of {self.split}"
                blocks = map_batches(rows, load, batches, Task.PREDCLS, runtime, title=title, size_key=SIZE_KEY)
                if runtime.is_main:
                    write_behind(writers[0], blocks, path)
                else:
                    deque(blocks, maxlen=0)
                runtime.gather(None)  # the others wait until the file is whole
        return cache.map_tables(path)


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
