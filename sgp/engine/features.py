"""A model's inputs for one split: whatever is frozen is computed once, and cached.

Features and probabilities on annotated boxes are always cached. Feature maps, and anything on detected boxes, are far
larger: they are cached where they fit `trainer.cache_gb`, and computed for each batch where they do not. A cache's name
is a digest of all that went into it, so one that is out of date is never found.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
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
from sgp.data.loader import ImageFiles, Loader, SplitTensors
from sgp.data.sampling import in_order
from sgp.data.store import Store
from sgp.engine.runtime import Runtime
from sgp.engine.scoring import map_batches
from sgp.errors import SgpError, first_few
from sgp.files import digest, digest_tensors
from sgp.graph import UNKNOWN, Task
from sgp.models.backbones.backbone import Backbone
from sgp.models.base import Model
from sgp.models.detector import Detector
from sgp.models.inputs import baseline_scores, feature_detector, pooled_features

log = logging.getLogger(__name__)

EXPORT_FACTOR = 16  # times as many images at once as through a backbone; a batch's pairs are bounded anyway
SIZE_KEY = "trainer.extraction_batch"
Shapes = Mapping[str, tuple[int, ...]]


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
            maps = backbone.feature_map(batch.pixels) if batch.maps is None else batch.maps
            features = pooled_features(model, replace(batch, maps=maps))
            return features.boxes, features.unions[batch.packing.unordered_pairs()[0]]

        path = self.cache_path("features", backbone.fingerprint(), detector and digest_tensors(detector.state_dict()))
        shapes, size = self._feature_shapes(backbone), self.runtime.extraction_batch
        return self._cached(path, shapes, extract, lambda: self.image_loader(backbone, cache_maps=bool(detector)), size)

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

        spec, weights = baseline.spec, digest_tensors(baseline.state_dict())
        path = self.cache_path(
            "probabilities", spec.target, spec.settings, weights, backbone and backbone.fingerprint()
        )
        return self._cached(path, shapes, export, loader, EXPORT_FACTOR * self.runtime.extraction_batch)

    def cache_path(self, kind: str, *made_by: object) -> Path:
        boxes = self.detected.fingerprint() if self.detected else None
        return (
            self.store.cache / f"{kind}-{self.split}-{digest(cache.VERSION, self.store.fingerprint, boxes, made_by)}.h5"
        )

    def _maps(self, backbone: Backbone) -> Tensor | None:
        """[G, D, h, w], or None if they are over the budget. They do not depend on the boxes."""
        annotated = replace(self, detected=None)
        path = annotated.cache_path("maps", backbone.fingerprint())
        if self.runtime.on_main(path.exists):
            return cache.map_tables(path, ["maps"])[0]
        with torch.no_grad():
            one = backbone.feature_map(to_device(backbone.preprocess([Image.new("RGB", (1, 1))]), self.runtime.device))
        if not self._fits(shapes := {"maps": (len(self.boxes.graphs), *one.shape[1:])}):
            return None
        return annotated._cached(
            path,
            shapes,
            lambda batch: [backbone.feature_map(batch.pixels)],
            lambda: annotated.image_loader(backbone, cache_maps=False),
            self.runtime.extraction_batch,
        )[0]

    def _loader(self, cached: SplitTensors | None = None, files: ImageFiles | None = None) -> Loader:
        return Loader(self.boxes, self.runtime.device, self.runtime.workers, cached, files)

    def _feature_shapes(self, backbone: Backbone) -> dict[str, tuple[int, ...]]:
        counts, width = self.boxes.graphs.box_counts, backbone.settings.width
        return {"boxes": (counts.sum(), width), "unions": (counts @ (counts - 1) // 2, width)}

    def _score_shapes(self, baseline: Model) -> dict[str, tuple[int, ...]]:
        counts, tasks = self.boxes.graphs.box_counts, 1 if self.detected or baseline.backbone is None else 2
        predicates = counts @ (counts - 1), tasks, baseline.num_predicates
        return {"entities": (counts.sum(), baseline.num_labels), "predicates": predicates}

    def _fits(self, shapes: Shapes) -> bool:
        return 2 * sum(map(math.prod, shapes.values())) <= 1e9 * self.runtime.cache_gb

    def _cached(
        self,
        path: Path,
        shapes: Shapes,
        compute: Callable[[Batch], Sequence[Tensor]],
        loader: Callable[[], Loader],
        batch_size: int,
    ) -> tuple[Tensor, ...]:
        """The tables in `path`, which `compute` first fills, batch by batch, if it does not exist."""
        runtime = self.runtime

        def rows(batch: Batch) -> list[Tensor]:
            return [table.half().cpu() for table in compute(batch)]

        with ExitStack() as held:
            if runtime.on_main(lambda: not path.exists() and held.enter_context(cache.claim(path, shapes))):
                load, title = loader().batches, path.name.partition("-")[0]
                log.info("Writing %s", path)
                batches = in_order(self.boxes.graphs, batch_size)
                blocks = map_batches(rows, load, batches, Task.PREDCLS, runtime, title=title, size_key=SIZE_KEY)
                if runtime.is_main:
                    cache.write_tables(path, shapes, (block for _, block in blocks))
                else:
                    deque(blocks, maxlen=0)
                runtime.gather(None)  # the others wait until the file is whole
        return tuple(cache.map_tables(path, shapes))
