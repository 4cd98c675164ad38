"""Kinds of object among the regions that no box covers, after Akcay and Aksoy (2008).

Each patch of a feature map is quantised to one of V words w, and a region d is a histogram of its words. PLSA finds
K topics z, each a kind of object:

    P(w | d) = sum over k of P(w | z_k) P(z_k | d)

A region belongs to the topic with the least KL(p(w | d) || P(w | z_k)), which also ranks that topic's regions.
The paper's regions come from morphological profiles of spectral bands; these come from clustering the features.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform
from scipy.special import xlogy

from sgp.graph import Floats, Ints
from sgp.models.relations.plsa import em

WORDS = 256
CODEBOOK_IMAGES, CODEBOOK_PATCHES = 200, 20_000  # the words are fitted to a sample of the first images' patches
SEGMENTS = 12  # groups of similar patches in an image without boxes; in proportion fewer in one with them
MIN_AREA = 0.01  # of a region, as a share of its image
EM_STEPS, KMEANS_STEPS = 60, 15
SMOOTHING = 0.1  # pseudo-counts of P(w | z), which keep the divergence finite


@dataclass(frozen=True, eq=False)
class Regions:
    """M regions of many images."""

    images: Ints  # [M]
    boxes: Floats  # [M, 4] as shares of the image's width and height
    patches: list[Floats]  # the centres [n, 2] of each region's patches, in the same units
    histograms: Floats  # [M, V]
    means: Floats  # [M, D] of the patches' unit features


class Grouping(NamedTuple):
    kinds: Ints  # [M] of each region
    distances: Floats  # [M] from its kind; the least is the most typical


def find_regions(images: Iterable[tuple[Floats, Floats]], random: np.random.Generator) -> Regions:
    """From each image's feature map [D, H, W] and its annotated boxes [N, 4], as shares of the image's size."""
    segmented = (list(_segment(features, boxes)) for features, boxes in images)
    first = list(islice(segmented, CODEBOOK_IMAGES))
    if not any(first):
        return Regions(np.empty(0, int), np.empty((0, 4)), [], np.empty((0, WORDS)), np.empty((0, 0)))
    sample = np.concatenate([features for regions in first for _, _, features in regions])
    codebook = kmeans(sample[random.permutation(len(sample))[:CODEBOOK_PATCHES]], WORDS, random)
    rows = [
        (image, box, centres, np.bincount((features @ codebook.T).argmax(1), minlength=len(codebook)), features.mean(0))
        for image, regions in enumerate(chain(first, segmented))
        for box, centres, features in regions
    ]
    numbers, boxes, patches, histograms, means = zip(*rows, strict=True)
    return Regions(np.array(numbers), np.array(boxes), list(patches), np.array(histograms, float), np.array(means))


def _segment(feature_map: Floats, boxes: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Connected groups of similar patches that lie in no box: each one's box, patch centres and unit features."""
    _, height, width = feature_map.shape
    centres = (np.moveaxis(np.indices((height, width))[::-1], 0, -1) + 0.5) / (width, height)  # [H, W, 2]
    free = ~((centres[:, :, None] >= boxes[:, :2]) & (centres[:, :, None] <= boxes[:, 2:])).all(-1).any(-1)
    if free.sum() < 2:
        return
    features = _unit(np.moveaxis(feature_map, 0, -1).astype(np.float32))
    distances = squareform((1 - features[free] @ features[free].T).clip(min=0) ** 0.5, checks=False)
    clusters = np.zeros((height, width), int)
    clusters[free] = fcluster(linkage(distances, "ward"), np.ceil(SEGMENTS * free.mean()), "maxclust")
    least, half = MIN_AREA * height * width, 0.5 / np.array([width, height])
    for cluster in np.flatnonzero(np.bincount(clusters[free]) >= least):
        parts, count = ndimage.label(clusters == cluster)
        for inside in (parts == part for part in range(1, count + 1)):
            if inside.sum() >= least:
                yield (
                    np.r_[centres[inside].min(0) - half, centres[inside].max(0) + half],
                    centres[inside],
                    features[inside],
                )


def by_plsa(regions: Regions, kinds: int, random: np.random.Generator) -> Grouping:
    fits = em(csr_array(regions.histograms), kinds, 1e-6, SMOOTHING, random)
    p_w_z = next(islice(fits, EM_STEPS, None)).words
    p_w_d = regions.histograms / regions.histograms.sum(1, keepdims=True)
    divergences = xlogy(p_w_d, p_w_d).sum(1, keepdims=True) - p_w_d @ np.log(p_w_z).T  # [M, K]
    return Grouping(divergences.argmin(1), divergences.min(1))


def by_kmeans(regions: Regions, kinds: int, random: np.random.Generator) -> Grouping:
    """The simple alternative: cluster the regions' mean features."""
    points = _unit(regions.means)
    similarities = points @ kmeans(points, kinds, random).T
    return Grouping(similarities.argmax(1), 1 - similarities.max(1))


def typical_regions(regions: Regions, grouping: Grouping) -> list[Ints]:
    """For each kind, its best region in each image, the most typical first. The kind in most images comes first."""
    order, ranked = np.argsort(grouping.distances, kind="stable"), []
    for kind in np.unique(grouping.kinds):
        rows = order[grouping.kinds[order] == kind]
        ranked.append(rows[np.sort(np.unique(regions.images[rows], return_index=True)[1])])
    return sorted(ranked, key=len, reverse=True)


def kmeans(points: Floats, count: int, random: np.random.Generator) -> Floats:
    """Up to `count` unit centres of unit vectors [n, D], by Lloyd's algorithm on the cosine."""
    centres = points[random.permutation(len(points))[:count]]
    for _ in range(KMEANS_STEPS):
        nearest = (points @ centres.T).argmax(1)
        members = csr_array((np.ones(len(points), np.float32), (nearest, np.arange(len(points)))))
        centres = _unit((members @ points)[np.unique(nearest)])
    return centres


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)
