"""Where a GPU would wait for the host, counted on a pretend one. The counts do not depend on the hardware."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import sgp
from benchmarks.pretend_cuda import ops, pretend_cuda, waits
from sgp.batch import Batch
from sgp.data.store import Store
from sgp.evaluation.evaluator import Evaluator
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.models.network import build
from sgp.models.spec import NetworkSpec, StageSpec
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs
from sgp.training.cuda_graphs import GraphedStep
from sgp.training.step import Step

Counts = tuple[int, int]  # operations and waits so far
MEAN_POOLER = StageSpec("mean", "sgp.models.poolers.MeanPooler", {})


@contextmanager
def counts_at(owner: type, method: str) -> Iterator[list[tuple[Counts, Counts]]]:
    """A list that gets the counts before and after each call of the method."""
    original: Callable[..., Any] = getattr(owner, method)
    calls: list[tuple[Counts, Counts]] = []

    def counted(*arguments: Any) -> Any:
        before = ops.total(), waits.total()
        result = original(*arguments)
        calls.append((before, (ops.total(), waits.total())))
        return result

    with patch.object(owner, method, counted):
        yield calls


def per_step(folder: Path) -> dict[str, float]:
    """GPI Linguistic in bf16, with its caches on the device. The width does not change a count, so it is small."""
    store = folder / "store.h5"
    sgp.preprocess("data=shapes", "data.train=16", "data.val=12", "data.test=1", f"data.store={store}", report=False)
    keys = [f"data.store={store}", "logger=none", "trainer.epochs=1", "trainer.batch_size=2", "model.width=16"]
    baseline = sgp.train(*keys, "model=baseline", "backbone=tiny", "trainer.device=cpu", run_dir=folder / "baseline")
    with pretend_cuda():
        of_gpi = count_training([*keys, "trainer.extraction_batch=1", f"baseline={baseline.path}"], folder)
        return of_gpi | count_from_pixels(keys, folder / "pixels")


def count_from_pixels(keys: Sequence[str], run_dir: Path) -> dict[str, float]:
    """The stages of `experiment=small`, on a backbone that needs no download."""
    recipe = ["model=baseline", "backbone=tiny", "backbone.train=true", "pyramid=context", "pyramid.layers=1"]
    recipe += ["detector.source=auto", "detector.model=dense_detector", "detector.max_boxes=3"]
    with counts_at(Step, "__call__") as steps:
        sgp.train(*keys, *recipe, "pooler=layout", "pooler.close_up=true", "trainer.workers=0", run_dir=run_dir)
    return {
        "operations in a step from pixels": steps[-1][1][0] - steps[-1][0][0],
        "waits in a step from pixels": max(after[1] - before[1] for before, after in steps),
    }


def count_training(keys: Sequence[str], folder: Path) -> dict[str, float]:
    """On a pretend GPU, once with eager steps and once with CUDA graphs."""
    with counts_at(Step, "__call__") as steps, counts_at(Evaluator, "add") as scored:
        sgp.train(*keys, run_dir=folder / "eager")
    with patch("sgp.training.cuda_graphs.EAGER_STEPS", 1), counts_at(GraphedStep, "__call__") as replays:
        sgp.train(*keys, "trainer.cuda_graphs=true", run_dir=folder / "graphs")

    def periods(calls: list[tuple[Counts, Counts]]) -> np.ndarray:
        """[calls - 1, 2] from the end of each call to the end of the next."""
        return np.diff([after for _, after in calls], axis=0)

    return {
        "operations in a step": steps[-1][1][0] - steps[-1][0][0],
        "operations for a step outside its CUDA graph": int(periods(replays)[:, 0].min()),  # a replay, with its loading
        "waits in a step": int(periods(steps)[:, 1].max()),
        "operations in a validation batch": median(periods(scored)[:, 0].tolist()),
        "waits in a validation batch": median(periods(scored)[:, 1].tolist()),
    }


def per_extraction_batch(folder: Path, batch_size: int = 64) -> dict[str, float]:
    """The main thread's CPU time between one batch's network and the next's, at a GPU's batch size.

    The store in `folder` gives the images, and random rows of the default backbone's width stand in for the network.
    """
    runtime = Runtime(torch.device("cpu"), workers=2, extraction_batch=batch_size)
    store = Store.open(folder / "store.h5", cache=folder / "scratch.cache")
    spec = NetworkSpec(BackboneSettings("tiny", "tiny", size=448, width=768), pooler=MEAN_POOLER)
    inputs = SplitInputs(build(spec, store.vocabulary), store, "train", runtime)
    rows, times = torch.randn(2**16, 768, dtype=torch.float16), []

    def network(batch: Batch) -> list[torch.Tensor]:
        times.append(time.thread_time())
        return [rows[: len(batch.boxes)], rows[: len(batch.packing.subject) // 2]]

    inputs._cached("features", inputs._feature_shapes, network, inputs.pixel_loader)
    return {"main thread's ms for an extraction batch": 1000 * float(np.median(np.diff(times)))}
