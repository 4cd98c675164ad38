"""Whether a context model gains from training on a baseline's out-of-fold probabilities. Only val is scored.

    python -m benchmarks.out_of_fold BASELINE OUT [--folds 5] [--seeds 0 1 2] [KEY=VALUE ...]

A baseline is far surer on its own training images than on new ones. Here each training image is scored by a baseline
with the same settings that was trained on the other folds. Val keeps the probabilities of BASELINE itself.
Each fold is a store of its own in OUT, so the backbone runs once more for each.
"""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import sgp
from sgp.api.config_merge import recipe
from sgp.data.store import Store, write_store
from sgp.graph import Graphs
from sgp.models.base import Model
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs

METRICS = ("recall", "sgcls/R@50", "predcls/R@50")


def out_of_fold_probabilities(baseline: Run, store: Store, folds: int, out: Path) -> tuple[Tensor, ...]:
    """The tables that `SplitInputs.probabilities` gives for the train split."""
    train, runtime, tables = list(store.split("train")), Runtime.start(), []
    settings = {key: value for key, value in recipe(baseline.config()).items() if not key.endswith("._target_")}
    for fold, rows in enumerate(np.array_split(np.arange(len(train)), folds)):
        start, end, path = rows[0], rows[-1] + 1, out / f"fold-{fold}.h5"
        parts = {"train": train[:start] + train[end:], "val": store.split("val"), "test": train[start:end]}
        splits = {name: Graphs.of(store.vocabulary, graphs) for name, graphs in parts.items()}
        write_store(path, store.vocabulary, splits, store.origin, store.images)
        choices = f"model={baseline.model_name}", f"backbone={baseline.backbone_name}", f"data.store={path}"
        run = sgp.train(*choices, **settings, run_dir=out / f"fold-{fold}", resume=True, logger="none")
        tables.append(SplitInputs(Store.open(path), "test", runtime).probabilities(runtime.place(run.load_model())))
    return tuple(map(torch.cat, zip(*tables, strict=True)))


def measure(baseline: Run, out: Path, folds: int, seeds: Sequence[int], overrides: Sequence[str]) -> dict[str, list]:
    """Each row's runs."""
    store, in_sample = Store.open(baseline.store_path), SplitInputs.probabilities
    held_out, runtime = out_of_fold_probabilities(baseline, store, folds, out), Runtime.start()
    seen = SplitInputs(store, "train", runtime).probabilities(runtime.place(baseline.load_model()))
    for name, (entities, _) in ("in-sample", seen), ("out-of-fold", held_out):
        right = entities.argmax(1).numpy() == store.split("train").labels
        print(f"{name}: {100 * right.mean():.1f}% of the training boxes get the right label")

    def probabilities(inputs: SplitInputs, model: Model) -> tuple[Tensor, ...]:
        return held_out if inputs.split == "train" else in_sample(inputs, model)

    def train(name: str, seed: int) -> Run:
        keys = {"baseline": baseline.path, "seed": seed, "run_dir": out / f"{name}-{seed}", "logger": "none"}
        with patch.object(SplitInputs, "probabilities", probabilities) if name == "out-of-fold" else nullcontext():
            return sgp.train(f"data.store={store.path}", *overrides, **keys, resume=True)

    return {"baseline": [baseline]} | {
        name: [train(name, seed) for seed in seeds] for name in ("in-sample", "out-of-fold")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, overrides = parser.parse_known_args()
    rows = measure(Run.open(arguments.baseline), arguments.out, arguments.folds, arguments.seeds, overrides)
    print(" | ".join(["val, mean (range over seeds)", *METRICS]))
    for name, runs in rows.items():
        columns = ([run.record.val[metric] for run in runs] for metric in METRICS)
        print(" | ".join([name, *(f"{fmean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in columns)]))


if __name__ == "__main__":
    main()
