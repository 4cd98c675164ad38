"""The stages of training and evaluation, each timed as the commands run it and beside its reference."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

import sgp
from benchmarks.counts import MEAN_POOLER
from benchmarks.plain_gpi import Dense, PlainGPI
from scripts.make_standin import make_standin
from sgp.api.config import compose
from sgp.data.readers.vg_reference import COUNTS
from sgp.data.sampling import BatchIndices
from sgp.data.store import Store
from sgp.models.backbones.backbone_settings import backbone_settings
from sgp.models.network import build
from sgp.models.relations.gpi import SceneGraphPredictor
from sgp.models.spec import NetworkSpec
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs
from sgp.training.cuda_graphs import EAGER_STEPS
from sgp.training.loop import Trainer

Measures = dict[str, Any]

# Cached features of the default backbone's width that cost next to nothing, for timing what comes after them.
CHEAP_BACKBONE = ["backbone=tiny", "backbone.train=false", "backbone.size=16", "backbone.width=768"]
AS_ON_VG150 = f"trainer.sized_for={COUNTS['train'].images}"  # its widths and batch sizes, on a store of any size
FAST_PATHS = {
    "cpu": {"fixed_shapes": ["trainer.fixed_shapes=true"]},
    "cuda": {
        "cuda_graphs": ["trainer.cuda_graphs=true"],
        "cuda_graphs and compile": ["trainer.cuda_graphs=true", "trainer.compile=true"],
    },
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def make_store(folder: Path, rows: int) -> None:
    make_standin(folder / "source", rows, images=True, captions=True)
    _preprocess(folder, "data=vg150", f"data.root={folder / 'source'}", "data.download=false")


def extraction(folder: Path, rows: int) -> Measures:
    """DINOv2-base with random weights: JPEG files to the feature cache, against the network on tensors in place."""
    from transformers import Dinov2Config, Dinov2Model

    make_store(folder, rows)
    Dinov2Model(Dinov2Config(image_size=518)).save_pretrained(folder / "weights")
    settings = backbone_settings(compose("train", [f"backbone.source={folder / 'weights'}"])["backbone"])
    store, runtime = Store.open(folder / "store.h5"), Runtime.start()
    net = runtime.place(build(NetworkSpec(settings, pooler=MEAN_POOLER), store.vocabulary))
    backbone, images = net.backbone, len(store.split("train"))
    pixels = torch.zeros(runtime.extraction_batch, 3, settings.size, settings.size, dtype=torch.uint8).random_()
    pixels = pixels.to(runtime.device)

    @torch.no_grad()
    def bare(batches: int) -> None:
        for _ in range(batches):
            backbone(pixels)

    bare(1)
    half = max(images // len(pixels) // 2, 1)  # before and after, in case the machine's speed drifts
    before = seconds(lambda: bare(half))
    ours = images / seconds(SplitInputs(net, store, "train", runtime)._features)
    reference = 2 * half * len(pixels) / (before + seconds(lambda: bare(half)))
    measures = {"images": images, "images_per_second": ours, "bare_images_per_second": reference}
    if backbone.bf16:  # what precision=auto gains on this processor
        backbone.bf16 = False
        bare(1)
        measures["times_fp32"] = reference * seconds(lambda: bare(half)) / (half * len(pixels))
    return measures | {"share": ours / reference}


def baseline(folder: Path) -> Measures:
    """The heads' epoch, and the export of their probabilities."""
    run = _train(folder, "baseline", "model=baseline", *CHEAP_BACKBONE, "trainer.epochs=2")
    store, runtime = Store.open(folder / "store.h5"), Runtime.start()
    net, images = runtime.place(run.load_network()), len(store.split("train"))
    export = images / seconds(SplitInputs(net, store, "train", runtime)._baseline_scores)
    for split in ("val", "test"):
        SplitInputs(net, store, split, runtime)._baseline_scores()
    return {"images": images, "images_per_second": _last_epoch_rate(run), "export_images_per_second": export}


def context(folder: Path, name: str, overrides: Sequence[str]) -> Measures:
    """A whole epoch with its data loading.

    A GPU first repeats that same epoch until every shape in it is compiled and captured, so none is timed.
    """
    epochs, batches = EAGER_STEPS + 2 if torch.cuda.is_available() else 1, Trainer.batches
    keys = [f"baseline={folder / 'baseline'}", f"trainer.epochs={epochs}", f"trainer.patience={epochs}", *overrides]
    with patch.object(Trainer, "batches", lambda trainer, loader, epoch: batches(trainer, loader, 1)):
        run = _train(folder, name, *keys)
    return {"images": len(Store.open(folder / "store.h5").split("train")), "images_per_second": _last_epoch_rate(run)}


def reference(folder: Path, name: str, steps: int, *, padded: bool) -> Measures:
    """Training steps of a run's model by the plain equations, on batches that are on the device beforehand.

    They are taken one image at a time in fp32, or `padded` in bf16.
    """
    run, runtime = Run.open(folder / name), Runtime.start(precision="bf16" if padded else "fp32")
    net, config = runtime.place(run.load_network()).train_only(["refiner"]).train(), run.config()
    model, size = net.refiner, config["trainer"]["batch_size"]
    assert isinstance(model, SceneGraphPredictor)
    loader = SplitInputs(net, Store.open(folder / "store.h5"), "train", runtime).loader()
    order = np.random.default_rng(0).permutation(len(loader.graphs))
    chosen = np.resize(order, (steps + 1, size))
    groups = [range(size)] if padded else [range(image, image + 1) for image in range(size)]
    examples = loader.examples(BatchIndices(images, np.arange(size) % 2 == 0) for images in chosen)
    batches = [[Dense.of(batch, targets, group) for group in groups] for batch, targets in examples]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4, fused=True)

    weights = {key: value for key, value in config["loss"].items() if key != "_target_"}

    def train(batches: Sequence[Sequence[Dense]]) -> None:
        for batch in batches:
            optimizer.zero_grad()
            with runtime.autocast():
                plain = PlainGPI(model)
                loss = torch.stack([plain.loss(images, **weights) for images in batch]).mean()
            loss.backward()
            optimizer.step()

    seconds(lambda: train(batches[:1]))
    rate, boxes = steps * size / seconds(lambda: train(batches[1:])), loader.box_counts
    pairs = boxes * (boxes - 1)
    # The cost follows the pairs, of which a sample has more or fewer than the epoch that it is compared with.
    return {"images": steps * size, "images_per_second": rate * pairs[chosen[1:]].mean() / pairs.mean()}


def scoring(folder: Path, name: str) -> Measures:
    """`sgp eval` in PredCls and SGCls, from cached probabilities to the table."""
    evaluate = partial(sgp.evaluate, checkpoint=folder / name, report=False, logger="none")
    import_module("sgp.api.evaluate")  # its imports are not evaluation
    took = seconds(evaluate)
    images = len(Store.open(folder / "store.h5").split("test"))
    return {"images": images, "images_per_second": images / took}


def agreement(folder: Path) -> Measures:
    """Val recall on `shapes` over three seeds. A path agrees if its mean is within seed noise of the eager one's."""
    _preprocess(folder, "data=shapes")
    _train(folder, "baseline", "model=baseline", "backbone=tiny", "trainer.epochs=2")
    common = [f"baseline={folder / 'baseline'}", "model.width=96", "trainer.learning_rate=0.002", "trainer.epochs=8"]
    recalls = {
        path: [
            _train(folder, f"{path}-{seed}", *common, *keys, f"seed={seed}").record.val["recall"] for seed in range(3)
        ]
        for path, keys in {"eager": [], **FAST_PATHS[Runtime.start().device.type]}.items()
    }
    eager, untrained = fmean(recalls["eager"]), Run.open(folder / "baseline").record.val["recall"]
    noise = max(3 * stdev(recalls["eager"]), 0.5)
    measures = {"val_recall": recalls, "baseline_val_recall": untrained, "tolerance": noise}
    if eager - untrained <= noise:
        return measures | {"error": "the eager path gains no more than seed noise, so the check says nothing"}
    if differing := [path for path, values in recalls.items() if abs(fmean(values) - eager) > noise]:
        return measures | {"error": f"{differing[0]} does not reach the eager path's val recall"}
    return measures


def _preprocess(folder: Path, *overrides: str) -> None:
    sgp.preprocess(*overrides, f"data.store={folder / 'store.h5'}", report=False)


def _train(folder: Path, name: str, *overrides: str) -> Run:
    keys = [f"data.store={folder / 'store.h5'}", "logger=none", "trainer.log_every=1000000", AS_ON_VG150]
    return sgp.train(*keys, *overrides, run_dir=folder / name)


def _last_epoch_rate(run: Run) -> float:
    lines = map(json.loads, (run.path / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
    return [line["train/images_per_second"] for line in lines if "train/loss" in line][-1]
