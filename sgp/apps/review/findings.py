"""What a store's annotations may lack or have wrong, for a person to check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, islice
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt
from scipy.sparse import vstack

from sgp.apps.review import object_discovery
from sgp.apps.review.noisy_or import NoisyOr
from sgp.batch import Batch, image_sizes_of
from sgp.data.store import Store
from sgp.graph import Floats, Task
from sgp.models.counts import label_counts
from sgp.models.network import SceneGraphNet
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches
from sgp.runs.split_inputs import SplitInputs

LIKELY = 0.4  # the least probability of an addition; under a half, since what annotators skip lowers it
LABEL_BLOCK = 4096  # images whose suggestions are computed at once
MIN_KIND_IMAGES = 3  # a kind of object that fewer images have is not shown
GROUPINGS = {"plsa": object_discovery.by_plsa, "kmeans": object_discovery.by_kmeans}

Check = Literal["doubtful_relation", "missing_relation", "missing_label", "unannotated_object"]


@dataclass(frozen=True)
class Finding:
    check: Check
    split: str
    image: int  # its index in the split
    text: str  # the relation, the label, or the kind of object
    score: float  # the higher, the more it deserves a look; for an unannotated object, the lower
    note: str = ""
    entities: tuple[int, ...] = ()  # among the image's annotated boxes
    boxes: Sequence[Sequence[float]] = ()
    action: str = ""  # the one change to make


def missing_labels(store: Store, splits: Sequence[str], top: int) -> list[Finding]:
    """The likeliest label that an image lacks, by a noisy-OR network that is fitted to the whole store."""
    present = {split: label_counts(graphs).sign() for split, graphs in store.splits.items()}
    network, names = NoisyOr.fit(vstack(list(present.values()), format="csr")), store.vocabulary.labels

    def candidates(split: str) -> Iterator[tuple[float, str, int, int]]:
        for start in range(0, len(store.split(split)), LABEL_BLOCK):
            block = present[split][start : start + LABEL_BLOCK]
            p = network.probabilities(block) * (1 - block.toarray())
            for row in np.flatnonzero(p.max(1) >= LIKELY).tolist():
                yield float(p[row].max()), split, start + row, int(p[row].argmax())

    findings = []
    for score, split, image, label in nlargest(top, chain.from_iterable(map(candidates, splits))):
        causes = network.causes(np.unique(store.split(split)[image].labels), label)[:3]
        note = f"suggested by {', '.join(names[cause] for cause in causes)}" if len(causes) else "the image has no box"
        action = f"Add its box, if it is there ({score:.0%} likely)"
        findings.append(Finding("missing_label", split, image, names[label], score, note, action=action))
    return findings


def feature_maps(inputs: SplitInputs, limit: int) -> Iterator[tuple[Floats, Floats]]:
    """The last map [D, H, W] of each of a split's first images, with its boxes as shares of its size."""

    def maps(batch: Batch) -> list[Floats]:
        """Without the canvas's padding."""
        assert batch.images is not None
        found = inputs.net.with_maps(batch).maps[-1].cpu().numpy()
        cells = np.ceil(batch.images.extent.cpu().numpy() * found.shape[:1:-1]).astype(int)
        return [each[:, :height, :width] for each, (width, height) in zip(found, cells, strict=True)]

    graphs, runtime = inputs.store.split(inputs.split), inputs.runtime
    loader, sizes = inputs.image_loader() if len(graphs) <= limit else inputs.pixel_loader(), image_sizes_of(graphs)
    for images, found in map_batches(maps, loader, Task.PREDCLS, runtime, 1, title="regions", images=range(limit)):
        for image, features in zip(images.tolist(), found, strict=True):
            yield features, graphs[image].boxes / np.tile(sizes[image], 2)


@dataclass(frozen=True)
class DiscoverySettings:
    method: Literal["plsa", "kmeans"]
    kinds: PositiveInt
    examples: PositiveInt  # regions shown of each kind
    images: NonNegativeInt


def unannotated_objects(
    store: Store, splits: Sequence[str], net: SceneGraphNet, runtime: Runtime, settings: DiscoverySettings, seed: int
) -> list[Finding]:
    """The most typical regions of each kind, one from an image. The kind that most images have comes first."""
    sources: list[tuple[str, int]] = []

    def images() -> Iterator[tuple[Floats, Floats]]:
        for split in splits:
            if room := settings.images - len(sources):
                for image, each in enumerate(feature_maps(SplitInputs(net, store, split, runtime), room)):
                    sources.append((split, image))
                    yield each

    random = np.random.default_rng(seed)
    regions = object_discovery.find_regions(images(), random)
    if not len(regions.images):
        return []
    grouping = GROUPINGS[settings.method](regions, settings.kinds, random)
    findings = []
    kinds = [rows for rows in object_discovery.typical_regions(regions, grouping) if len(rows) >= MIN_KIND_IMAGES]
    for number, rows in enumerate(kinds, 1):
        for row in islice(rows, settings.examples):
            split, image = sources[regions.images[row]]
            box = (regions.boxes[row] * np.tile(store.split(split).sizes[image], 2)).tolist()
            score, note = float(grouping.distances[row]), f"in {len(rows):,} of {len(sources):,} images"
            findings.append(Finding("unannotated_object", split, image, f"kind {number}", score, note, boxes=[box]))
    return findings
