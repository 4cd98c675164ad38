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
from sgp.batch import Batch, image_sizes_of, pair_position
from sgp.data.store import Store
from sgp.graph import Floats, Ints, SceneGraph, Task
from sgp.models.counts import label_counts
from sgp.models.network import SceneGraphNet
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches
from sgp.runs.split_inputs import SplitInputs, check_vocabulary

BATCH_SIZE = 32
LABEL_BLOCK = 4096  # images whose suggestions are computed at once
NEGLIGIBLE = 1e-3  # added to a relation's probability, so that rare predicates do not lead the doubtful ones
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


def missing_labels(store: Store, splits: Sequence[str], top: int) -> list[Finding]:
    """The likeliest label that an image lacks, by a noisy-OR network that is fitted to the whole store."""
    present = {split: label_counts(graphs).sign() for split, graphs in store.splits.items()}
    network, names = NoisyOr.fit(vstack(list(present.values()), format="csr")), store.vocabulary.labels

    def candidates(split: str) -> Iterator[tuple[float, str, int, int]]:
        for start in range(0, len(store.split(split)), LABEL_BLOCK):
            block = present[split][start : start + LABEL_BLOCK]
            p = network.probabilities(block) * (1 - block.toarray())
            yield from ((float(row.max()), split, start + i, int(row.argmax())) for i, row in enumerate(p) if row.any())

    findings = []
    for score, split, image, label in nlargest(top, chain.from_iterable(map(candidates, splits))):
        causes = network.causes(np.unique(store.split(split)[image].labels), label)[:3]
        note = f"suggested by {', '.join(names[cause] for cause in causes)}" if len(causes) else "the image has no box"
        findings.append(Finding("missing_label", split, image, names[label], score, note))
    return findings


def pair_probabilities(inputs: SplitInputs) -> Iterator[tuple[int, Floats]]:
    """Each image's index with P(predicate | pair) as [P, R], given its annotated boxes and labels."""

    def probabilities(batch: Batch) -> Floats:
        return inputs.net(batch)[1].predicates.exp().cpu().numpy()

    check_vocabulary(inputs.net.vocabulary, inputs.store)
    loader = inputs.loader()
    for images, p in map_batches(probabilities, loader, Task.PREDCLS, inputs.runtime, BATCH_SIZE, title="review"):
        counts = loader.box_counts[images]
        yield from zip(images.tolist(), np.split(p, np.cumsum(counts * (counts - 1))[:-1]), strict=True)


def relation_probabilities(relations: Ints, boxes: int, p: Floats) -> tuple[Floats, Floats]:
    """[T] twice: the probability of each annotated relation, and of the same with its ends swapped.

    A model has no pair for a relation from a box to itself; both are 0 there.
    """
    s, o, predicate = relations.T
    found = np.zeros((2, len(relations)))
    for row, ends in zip(found, ((s, o), (o, s)), strict=True):
        row[s != o] = p[pair_position(*ends, np.array(boxes))[s != o], predicate[s != o]]
    return found[0], found[1]


def doubt(as_given: Floats, swapped: Floats) -> Floats:
    """From 0 to 1: the swapped form's share of the two probabilities. It is a half where both are negligible."""
    return (swapped + NEGLIGIBLE) / (as_given + swapped + 2 * NEGLIGIBLE)


def relation_findings(
    store: Store, splits: Sequence[str], net: SceneGraphNet, runtime: Runtime, top: int
) -> list[Finding]:
    """The `top` annotated relations that the model doubts most, and the `top` that it is surest are missing."""
    doubtful: list[Finding] = []
    missing: list[Finding] = []
    for split in splits:
        for image, p in pair_probabilities(SplitInputs(net, store, split, runtime)):
            graph = store.split(split)[image]
            doubtful = _best([*doubtful, *_doubtful(graph, p, split, image)], top)
            missing = _best([*missing, *_missing(graph, p, split, image)], top)
    return doubtful + missing


def _best(findings: list[Finding], top: int) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.score)[:top]


def _doubtful(graph: SceneGraph, p: Floats, split: str, image: int) -> Iterator[Finding]:
    relations = np.unique(graph.relations, axis=0)
    as_given, swapped = relation_probabilities(relations, len(graph.boxes), p)
    for relation, a, b, score in zip(relations.tolist(), as_given, swapped, doubt(as_given, swapped), strict=True):
        if relation[0] != relation[1]:
            note = f"probability {a:.2g}; with its ends swapped, {b:.2g}"
            yield _relation("doubtful_relation", graph, relation, split, image, score, note)


def _missing(graph: SceneGraph, p: Floats, split: str, image: int) -> Iterator[Finding]:
    """The image's best relation between two boxes that no annotation joins, in either direction."""
    related = np.eye(len(graph.boxes), dtype=bool)
    pairs = np.argwhere(~related)
    related[graph.relations[:, 0], graph.relations[:, 1]] = True
    p = p[:, 1:] * ~(related | related.T)[pairs[:, 0], pairs[:, 1], None]
    if p.any():
        pair, predicate = np.unravel_index(p.argmax(), p.shape)
        yield _relation("missing_relation", graph, [*pairs[pair].tolist(), int(predicate) + 1], split, image, p.max())


def _relation(
    check: Check, graph: SceneGraph, relation: list[int], split: str, image: int, score: float, note: str = ""
) -> Finding:
    (s, o, predicate), names = relation, graph.vocabulary
    text = f"{names.labels[graph.labels[s]]} {names.predicates[predicate]} {names.labels[graph.labels[o]]}"
    return Finding(check, split, image, text, float(score), note, (s, o), graph.boxes[[s, o]].tolist())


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
