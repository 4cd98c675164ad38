"""What a batch holds, and the bounds on its size. Time and memory grow with a batch's pairs, not its images."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sgp.graph import MAX_BOXES, Floats, Graphs, Ints, Task, starts

MAX_PAIRS = 50_000  # outside training, a batch ends here however few images it has


@dataclass(frozen=True)
class BatchIndices:
    images: Ints  # [G] indices into the split
    given: np.ndarray  # [G] bool: whether the image's boxes come with their labels
    padded: bool = False  # to one of a few fixed shapes
    max_pairs: int | None = None  # past these limits, crowded images give a sample of their boxes
    max_boxes: int = MAX_BOXES
    seed: tuple[int, ...] = (0,)  # of that sample; a transform leaves out the fourth, which is the process

    @classmethod
    def of(cls, images: Ints, task: Task) -> Self:
        """SGDet is given whatever labels the detector found."""
        return cls(images, np.full(len(images), task is not Task.SGCLS))


def in_order(box_counts: Ints, batch_size: int) -> list[Ints]:
    """Images cut into batches of at most `batch_size` images and, unless one image has more, MAX_PAIRS pairs."""
    ends, pairs = [0], starts(box_counts * (box_counts - 1))
    while (start := ends[-1]) < len(box_counts):
        affordable = int(np.searchsorted(pairs, pairs[start] + MAX_PAIRS, side="right")) - 1
        ends.append(max(start + 1, min(start + batch_size, affordable)))
    return np.split(np.arange(len(box_counts)), ends[1:-1])


def sample_boxes(graphs: Graphs, indices: BatchIndices) -> list[Ints] | None:
    """The boxes that a training step takes of each image, or None if it can take all.

    The most crowded images are thinned until the step has at most `max_pairs` pairs. Boxes are dropped, not single
    pairs, so that every graph stays complete. The ends of randomly chosen relations are kept first.
    """
    if indices.max_pairs is None:
        return None
    images, counts = indices.images, graphs.box_counts[indices.images]
    limit = min(indices.max_boxes, int(counts.max(initial=0)))
    while limit > 2 and (kept := counts.clip(max=limit)) @ (kept - 1) > indices.max_pairs:
        limit -= 1
    if (counts <= limit).all():
        return None
    random = np.random.default_rng(indices.seed)

    def sample(image: int, count: int) -> Ints:
        ends = random.permutation(graphs.relations[slice(*graphs.relation_starts[image : image + 2]), :2])
        preferred = dict.fromkeys([*ends.ravel().tolist(), *random.permutation(count).tolist()])
        return np.sort(np.array([*preferred][:limit], np.int64))

    return [sample(image, count) for image, count in zip(images.tolist(), counts.tolist(), strict=True)]


def fixed_shape(num_graphs: int, num_pairs: int) -> tuple[int, int]:
    """The padded (N, P) of a batch. P is 2 or 3 times a power of two, so few shapes occur.

    N follows from P: graphs with that many pairs have the most entities when they are all of one size.
    """
    power = 1 << max(num_pairs - 1, 63).bit_length()
    pairs = 3 * power // 4 if num_pairs <= 3 * power // 4 else power
    nodes = (num_graphs + math.sqrt(num_graphs**2 + 4 * num_graphs * pairs)) / 2
    return 8 * (int(nodes) // 8 + 1), pairs


def repeat_factors(graphs: Graphs, threshold: float) -> Floats:
    """[G] max(1, sqrt(threshold / f)), where f is the share of all relations that an image's rarest predicate has."""
    predicates, factors = graphs.relations[:, 2], np.ones(len(graphs))
    shares = np.bincount(predicates)[predicates] / max(len(predicates), 1)
    np.maximum.at(factors, graphs.relation_graph, np.sqrt(threshold / shares))
    return factors


def epoch_order(graphs: Graphs, resample: float, random: np.random.Generator) -> Ints:
    """[G] the images of one epoch. With `resample` above 0, each comes in proportion to its repeat factor.

    The sampling is systematic: an image's count differs from its expected count by less than 1.
    """
    order = random.permutation(len(graphs))
    if not resample:
        return order
    ends = repeat_factors(graphs, resample)[order].cumsum()
    points = (np.arange(len(order)) + random.random()) * (ends[-1] / len(order))
    return random.permutation(order[ends.searchsorted(points).clip(max=len(order) - 1)])
