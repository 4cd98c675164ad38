"""How much a run's SGCls predictions change when each image's boxes are listed in another order.

    python -m benchmarks.renumbering RUN [RUN ...] [--split test]

The features are the same in both orders, so any change beyond rounding comes from the model.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sgp.batch import Batch, Features, Scores, pair_position
from sgp.data.sampling import BatchIndices, in_order
from sgp.data.store import Store
from sgp.graph import Task
from sgp.models.layers.padding import box_counts, sorting_rows
from sgp.models.network import SceneGraphNet
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs

NOTICEABLE = 0.01  # a change in a probability


def shuffled(batch: Batch, random: torch.Generator) -> tuple[Batch, Tensor, Tensor]:
    """The batch with its boxes in a random order, and the former row of each box [N] and of each pair [P]."""
    packing = batch.packing
    boxes = sorting_rows(torch.rand(len(batch.boxes), generator=random), packing)
    i, j = (packing.node_index[boxes[end]] for end in (packing.subject, packing.object))
    counts = box_counts(packing)
    first_pair = (counts * (counts - 1)).cumsum(0) - counts * (counts - 1)
    pairs = first_pair[packing.pair_graph] + pair_position(i, j, counts[packing.pair_graph])
    features = batch.features and Features(batch.features.boxes[boxes], batch.features.unions[pairs])
    baseline = batch.baseline and Scores(batch.baseline.entities[boxes], batch.baseline.predicates[pairs])
    moved = replace(batch, boxes=batch.boxes[boxes], labels=batch.labels[boxes], features=features, baseline=baseline)
    return replace(moved, label_logits=None if batch.label_logits is None else batch.label_logits[boxes]), boxes, pairs


@torch.no_grad()
def changes(net: SceneGraphNet, batch: Batch, random: torch.Generator) -> dict[str, Tensor]:
    """For each box or pair: whether its label or best predicate changed, and its largest change in a probability."""
    moved, boxes, pairs = shuffled(batch, random)
    (_, before), (_, after) = net(batch), net(moved)
    return {
        "label": before.entities[boxes].argmax(1) != after.entities.argmax(1),
        "predicate": before.predicates[pairs, 1:].argmax(1) != after.predicates[:, 1:].argmax(1),
        "probability": (before.predicates[pairs].exp() - after.predicates.exp()).abs().amax(1),
    }


def measure(path: Path, split: str) -> str:
    run, runtime, random = Run.open(path), Runtime.start(device="cpu"), torch.Generator().manual_seed(0)
    net = runtime.place(run.load_network())
    loader = SplitInputs(net, Store.open(run.store_path), split, runtime).loader()
    batches = loader.batches(BatchIndices.of(images, Task.SGCLS) for images in in_order(loader.box_counts, 64))
    found = [changes(net, batch, random) for batch in batches]
    label, predicate, probability = (torch.cat([each[name] for each in found]).float() for name in found[0])
    shares = (f"{100 * each.mean():.2f}" for each in (label, predicate, (probability > NOTICEABLE).float()))
    return " | ".join([str(path), *shares, f"{probability.max():.1e}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    print(f"run | labels changed, % | best predicates changed, % | pairs moved by {NOTICEABLE}, % | largest change")
    for path in arguments.runs:
        print(measure(path, arguments.split))


if __name__ == "__main__":
    main()
