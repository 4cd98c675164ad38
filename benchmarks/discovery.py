"""Delete five frequent classes from a store's training annotations, and count those that come back as a kind.

    python -m benchmarks.discovery STORE [--skip 0] [--images 500] [--backbone dinov2_small]

Classes are ranked by the images that have them; `--skip 5` deletes the sixth to the tenth. A region shows a class if
at least half of its patches lie in one box of that class. A kind's purity for a class is the share of its 20 most
typical regions that show it. A class comes back if some kind has a purity of at least a half; one kind counts for one
class at most. The row "random" deals the regions to kinds at random.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from sgp.api.config import compose
from sgp.api.review import backbone_of
from sgp.apps.review import object_discovery
from sgp.apps.review.findings import GROUPINGS, feature_maps
from sgp.batch import image_sizes_of
from sgp.data.store import Store
from sgp.graph import Graphs, Ints
from sgp.models.counts import label_counts
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs

CLASSES, TYPICAL, SEEDS = 5, 20, 5


def at_random(regions: object_discovery.Regions, kinds: int, random: np.random.Generator) -> object_discovery.Grouping:
    return object_discovery.Grouping(
        random.integers(kinds, size=len(regions.images)), random.random(len(regions.images))
    )


def on_histograms(
    regions: object_discovery.Regions, kinds: int, random: np.random.Generator
) -> object_discovery.Grouping:
    return object_discovery.by_kmeans(replace(regions, means=np.sqrt(regions.histograms)), kinds, random)


def shows(regions: object_discovery.Regions, graphs: Graphs, classes: Ints) -> np.ndarray:
    """[M, classes] whether each region shows each class."""
    found, sizes = np.zeros((len(regions.images), len(classes)), bool), image_sizes_of(graphs)
    for row, image, patches in zip(found, regions.images.tolist(), regions.patches, strict=True):
        graph, points = graphs[image], (patches * sizes[image])[:, None]
        inside = ((points >= graph.boxes[:, :2]) & (points <= graph.boxes[:, 2:])).all(2).mean(0) >= 0.5
        row[:] = np.isin(classes, graph.labels[inside])
    return found


def report(regions: object_discovery.Regions, graphs: Graphs, classes: Ints, kinds: int, seeds: int = SEEDS) -> None:
    truth = shows(regions, graphs, classes)
    names = ", ".join(graphs.vocabulary.labels[label] for label in classes)
    print(f"{len(truth)} regions, {kinds} kinds, means over {seeds} seeds; purities of {names}")
    for name, group in (GROUPINGS | {"kmeans on histograms": on_histograms, "random": at_random}).items():
        purities = []
        for seed in range(seeds):
            ranked = object_discovery.typical_regions(regions, group(regions, kinds, np.random.default_rng(seed)))
            table = np.array([truth[rows[:TYPICAL]].sum(0) / TYPICAL for rows in ranked]).T
            purities.append(table[linear_sum_assignment(table, maximize=True)])
        back, means = (np.array(purities) >= 0.5).sum(1), np.mean(purities, 1)
        print(
            f"{name:<22}back {back.mean():.1f}   purity {means.mean():.2f} +- {means.std():.2f}  ", np.mean(purities, 0)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--backbone", default="dinov2_small")
    arguments = parser.parse_args()
    store, config = Store.open(arguments.store), compose("review", [f"backbone={arguments.backbone}"])
    runtime, graphs = Runtime.configured(config["trainer"]), store.split("train")
    classes = np.argsort(-label_counts(graphs).sign().sum(0), kind="stable")[arguments.skip :][:CLASSES]
    net = backbone_of(config["backbone"], store, runtime)
    maps = feature_maps(SplitInputs(net, store, "train", runtime), arguments.images)
    kept = ((features, boxes[~np.isin(graphs[i].labels, classes)]) for i, (features, boxes) in enumerate(maps))
    report(object_discovery.find_regions(kept, np.random.default_rng(0)), graphs, classes, config["discovery"]["kinds"])


if __name__ == "__main__":
    main()
