"""The stages of `make benchmark` for training from pixels: does the loader keep the network fed?"""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import sgp
from benchmarks.stages import Measures, make_store, seconds
from sgp.data.images import load_image
from sgp.runs.run import Run
from sgp.training.loop import Trainer


class Measured(Exception):
    """Ends a training that was begun only to be timed."""


def make_run(folder: Path, rows: int) -> None:
    """`experiment=small` on the stand-in, with random weights. It finds 20 boxes in every image."""
    import timm

    make_store(folder, rows)
    timm.models._hub.save_for_hf(timm.create_model("resnet18"), folder / "resnet18", safe_serialization=True)
    keys = [f"backbone.source={folder / 'resnet18'}", "detector.threshold=0", "detector.max_boxes=20", "logger=none"]
    sgp.train(
        "experiment=small", f"data.store={folder / 'store.h5'}", *keys, "trainer.epochs=0", run_dir=folder / "run"
    )


def training(folder: Path, run: Path, steps: int) -> Measures:
    """Steps of the run's own recipe, fed by its loader, against the same steps on batches that are in place."""
    found: Measures = {}

    def fit(trainer: Trainer) -> None:
        loader, learn = trainer.loaders[0], trainer.learn
        assert learn and loader.files and loader.image_format
        wanted, alone = [*islice(trainer.batches(loader, 1), steps)], replace(loader, workers=0)
        paths = [loader.files.paths[image] for each in wanted for image in each.images]
        ready, side = [*alone.examples(wanted)], loader.image_format.least_side
        trainer.net.train()

        def rate(work, items) -> float:
            return len(paths) / seconds(lambda: deque((work(each) for each in items), maxlen=0))

        def step(example):
            return learn(*example)

        rate(step, ready)  # a kernel is chosen once for each shape
        stream = loader.examples([wanted[0], *wanted])
        step(next(stream))  # the workers start once an epoch
        fed, bare = rate(step, stream), rate(step, ready)
        found.update(images=len(paths), images_per_second=fed, bare_images_per_second=bare)
        found["one_worker"] = {
            "decoding": rate(lambda path: load_image(path, upright=True, at_least=side), paths),
            "batches": rate(id, replace(alone, transform=None).examples(wanted)),
            "augmented_batches": rate(id, alone.examples(wanted)),
        }
        raise Measured

    store = Run.open(run).store_path
    with patch.object(Trainer, "fit", fit), suppress(Measured):
        sgp.train(f"data.store={store}", f"init_from={run}", "logger=none", run_dir=folder / "timed")
    return found
