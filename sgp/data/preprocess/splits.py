"""Taking graphs out of a split."""

import numpy as np

from sgp.data.preprocess.source import PreprocessStats
from sgp.errors import SgpError
from sgp.graph import Graphs, Ints, expand, starts
from sgp.identity import identity

MAX_VAL_IMAGES = 5_000


def take(graphs: Graphs, indices: Ints) -> Graphs:
    """The graphs at `indices`, in that order."""
    box_counts, relation_counts = graphs.box_counts[indices], graphs.relation_counts[indices]
    boxes = run_rows(graphs.box_starts[indices], box_counts)
    return Graphs(
        graphs.vocabulary,
        image_ids=[graphs.image_ids[index] for index in indices],
        files=[graphs.files[index] for index in indices],
        sizes=graphs.sizes[indices],
        box_starts=starts(box_counts),
        boxes=graphs.boxes[boxes],
        labels=graphs.labels[boxes],
        relation_starts=starts(relation_counts),
        relations=graphs.relations[run_rows(graphs.relation_starts[indices], relation_counts)],
    )


def run_rows(firsts: Ints, counts: Ints) -> Ints:
    """The rows `firsts[g]:firsts[g] + counts[g]` of every g, end to end."""
    return expand(firsts, counts)[1]


def cut_val(train: Graphs, stats: PreprocessStats, seed: int | None) -> dict[str, Graphs]:
    """Move a tenth of the images that have a relation, 5,000 at most, to val. Without a seed, they are the first."""
    candidates = np.flatnonzero(train.relation_counts)
    if len(candidates) < 2:
        stats.notes.append("There is no val split, and train is too small to spare one.")
        return {"train": train}
    count = int(np.clip(len(candidates) // 10, 1, MAX_VAL_IMAGES))
    if seed is not None:
        candidates = np.random.default_rng(seed).permutation(candidates)
    val = np.sort(candidates[:count])
    how = "the first" if seed is None else f"at random (seed={seed}),"
    stats.notes.append(f"The val split was cut from train: {how} {count:,} of its {len(train):,} images.")
    return {"train": take(train, np.setdiff1d(np.arange(len(train)), val)), "val": take(train, val)}


def cut_test(splits: dict[str, Graphs], share: float, stats: PreprocessStats, seed: int) -> dict[str, Graphs]:
    """Move a share of the images that have a relation to test: from train or, without it, from val.

    Images are drawn by a hash of their id, so the test split changes little when more images are labelled.
    """
    if "test" in splits:
        stats.notes.append(f"data.test={share:g} was not applied: the source has its own test split.")
        return splits
    name = "train" if "train" in splits else "val"
    graphs, candidates = splits[name], np.flatnonzero(splits[name].relation_counts).tolist()
    if len(candidates) < 2:
        raise SgpError(f"data.test={share:g} needs two {name} images with a relation, and there are {len(candidates)}")
    count = int(np.clip(round(share * len(candidates)), 1, len(candidates) - 1))
    test = np.sort(sorted(candidates, key=lambda index: identity(seed, graphs.image_ids[index]))[:count])
    stats.notes.append(
        f"The test split was cut from {name}: at random (seed={seed}), {count:,} of {len(graphs):,} images."
    )
    return splits | {name: take(graphs, np.setdiff1d(np.arange(len(graphs)), test)), "test": take(graphs, test)}
