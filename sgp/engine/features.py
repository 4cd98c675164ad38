"""Give a model what it reads: pixels, cached features or cached baseline probabilities.

A cache's name is a digest of all that went into it, so one that is out of date is never found.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sgp.batch import Batch
from sgp.data import cache
from sgp.data.loader import Loader, Pictures
from sgp.data.store import Store
from sgp.engine.runtime import Runtime
from sgp.engine.scoring import map_batches
from sgp.errors import SgpError, first_few
from sgp.files import digest, digest_tensors
from sgp.graph import UNKNOWN, Ints, Task
from sgp.models.backbones.backbone import Backbone
from sgp.models.base import Model
from sgp.models.spec import baseline_scores

log = logging.getLogger(__name__)

EXPORT_FACTOR = 16  # times as many images at once as through a backbone; the loader bounds a batch's pairs
SIZE_KEY = "trainer.extraction_batch"
Blocks = Iterator[tuple[Ints, tuple[Tensor, Tensor]]]


def open_split(model: Model, store: Store, split: str, runtime: Runtime) -> Loader:
    """A loader for this model, which is on `runtime.device`. Missing caches are built first."""
    check_vocabulary(model, store)
    graphs, backbone = store.split(split), model.backbone
    pictures = features = probabilities = None
    if model.own_backbone is not None and model.own_backbone.settings.train:
        pictures = _pictures(model.own_backbone, store, split)
    elif backbone is not None and model.reads_features:
        features = cached_features(backbone, store, split, runtime)
    if model.baseline is not None:
        probabilities = cached_probabilities(model.baseline, store, split, runtime)
    return Loader(graphs, runtime.device, runtime.workers, pictures, features, probabilities)


def check_vocabulary(model: Model, store: Store) -> None:
    ours, theirs = model.vocabulary, store.vocabulary
    if ours != theirs:
        differing = sorted({*ours.labels, *ours.predicates} ^ {*theirs.labels, *theirs.predicates})
        cause = f"only one of them has {first_few(differing)}" if differing else "the names are in another order"
        raise SgpError(f"the run has another vocabulary than {store.path}: {cause}. init_from=RUN adapts a run")


def cached_features(backbone: Backbone, store: Store, split: str, runtime: Runtime) -> tuple[Tensor, Tensor]:
    """Pooled features of boxes [N, D] and of unions [U, D]."""
    graphs, width = store.split(split), backbone.settings.width

    def extract(batch: Batch) -> tuple[Tensor, Tensor]:
        with runtime.autocast():
            features = backbone(batch)
        once = batch.packing.subject < batch.packing.object
        return features.boxes.half().cpu(), features.unions[once].half().cpu()

    def blocks() -> Blocks:
        backbone.eval()
        loader = Loader(graphs, runtime.device, runtime.workers, _pictures(backbone, store, split))
        size = runtime.extraction_batch
        return map_batches(loader, Task.SGCLS, size, runtime, extract, title="features", size_key=SIZE_KEY)

    counts = graphs.box_counts
    shapes = {"boxes": (counts.sum(), width), "unions": ((counts * (counts - 1)).sum() // 2, width)}
    return _cached(_name(store, split, "features", _key(backbone, runtime)), shapes, blocks, runtime)


def cached_probabilities(baseline: Model, store: Store, split: str, runtime: Runtime) -> tuple[Tensor, Tensor]:
    """The baseline's log-probabilities: entities [N, C] in its last task, and predicates [P, K, R] in its K tasks."""
    graphs, backbone = store.split(split), baseline.backbone

    def export(batch: Batch) -> tuple[Tensor, Tensor]:
        scores = [baseline_scores(baseline, batch)]
        if Task.SGCLS in baseline.tasks:
            scores.append(baseline_scores(baseline, replace(batch, labels=torch.full_like(batch.labels, UNKNOWN))))
        return scores[-1].entities.half().cpu(), torch.stack([each.predicates for each in scores], dim=1).half().cpu()

    def blocks() -> Blocks:
        features = cached_features(backbone, store, split, runtime) if backbone is not None else None
        loader = Loader(graphs, runtime.device, runtime.workers, features=features)
        size = EXPORT_FACTOR * runtime.extraction_batch
        return map_batches(loader, Task.PREDCLS, size, runtime, export, title="probabilities", size_key=SIZE_KEY)

    counts = graphs.box_counts
    shapes = {
        "entities": (counts.sum(), baseline.num_labels),
        "predicates": ((counts * (counts - 1)).sum(), len(baseline.tasks), baseline.num_predicates),
    }
    key = digest(baseline.identity, digest_tensors(baseline.state_dict()), _key(backbone, runtime) if backbone else "")
    return _cached(_name(store, split, "probabilities", key), shapes, blocks, runtime)


def _key(backbone: Backbone, runtime: Runtime) -> str:
    return backbone.fingerprint() + "bf16" * runtime.bf16


def _pictures(backbone: Backbone, store: Store, split: str) -> Pictures:
    return Pictures(store.image_paths(split), backbone.settings.size, store.origin.upright)


def _name(store: Store, split: str, kind: str, key: str) -> Path:
    return store.cache / f"{kind}-{split}-{digest(cache.VERSION, store.fingerprint, key)}.h5"


def _cached(
    path: Path, shapes: Mapping[str, tuple[int, ...]], blocks: Callable[[], Blocks], runtime: Runtime
) -> tuple[Tensor, Tensor]:
    with ExitStack() as held:
        if runtime.on_main(lambda: not path.exists() and held.enter_context(cache.claim(path, shapes))):
            log.info("Writing %s", path)
            if runtime.is_main:
                cache.write_tables(path, shapes, (rows for _, rows in blocks()))
            else:
                deque(blocks(), maxlen=0)
            runtime.gather(None)  # the others wait until the file is whole
    first, second = cache.map_tables(path, shapes)
    return first, second
