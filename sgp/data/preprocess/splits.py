"""Taking graphs out of a split."""

import numpy as np

from sgp.data.preprocess.source import PreprocessStats
from sgp.graph import Graphs, Ints, expand, starts

VAL_SHARE, MAX_VAL_IMAGES = 0.1, 5_000


def take(graphs: Graphs, indices: Ints) -> Graphs:
    """The graphs at `indices`, in that order."""
    box_counts, relation_counts = graphs.box_counts[indices], graphs.relation_counts[indices]
    boxes = expand(graphs.box_starts[indices], box_counts)[1]
    return Graphs(
        graphs.vocabulary,
        image_ids=[graphs.image_ids[index] for index in indices],
        files=[graphs.files[index] for index in indices],
        sizes=graphs.sizes[indices],
        box_starts=starts(box_counts),
        boxes=graphs.boxes[boxes],
        labels=graphs.labels[boxes],
        relation_starts=starts(relation_counts),
        relations=graphs.relations[expand(graphs.relation_starts[indices], relation_counts)[1]],
    )


def annotated(graphs: Graphs) -> np.ndarray:
    """[G] whether an image has a relation; or a box, where no image has a relation."""
    return (graphs.relation_counts if len(graphs.relations) else graphs.box_counts) > 0


def with_val(splits: dict[str, Graphs], stats: PreprocessStats, seed: int | None) -> dict[str, Graphs]:
    """Cut the val split of published data, which does not grow, by position. Without a seed, it is the first images."""
    train = splits.get("train")
    if not train or splits.get("val") or len(candidates := np.flatnonzero(annotated(train))) < 2:
        return splits
    count = int(np.clip(len(candidates) * VAL_SHARE, 1, MAX_VAL_IMAGES))
    val = np.sort((candidates if seed is None else np.random.default_rng(seed).permutation(candidates))[:count])
    how = "the first" if seed is None else f"at random (seed={seed}),"
    stats.notes.append(f"The val split was cut from train: {how} {count:,} of its {len(train):,} images.")
    return splits | {"train": take(train, np.setdiff1d(np.arange(len(train)), val)), "val": take(train, val)}


def limited(splits: dict[str, Graphs], limit: int, stats: PreprocessStats) -> dict[str, Graphs]:
    """The first `limit` images of each split, preferring those that are annotated."""
    for name, graphs in splits.items():
        stats.add(f"images past data.limit={limit} (dropped)", name, max(len(graphs) - limit, 0))
    return {name: take(g, np.sort(np.argsort(~annotated(g), kind="stable")[:limit])) for name, g in splits.items()}
