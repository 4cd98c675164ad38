"""Every model through training, evaluation and prediction on a pretend GPU. It writes what it saw to found.json."""

import json
import traceback
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

import sgp
from benchmarks.counts import count_from_pixels, count_training, counts_at
from benchmarks.pretend_cuda import Graph, pretend_cuda
from sgp.api.config import CONFIGS, compose
from sgp.data import sampling
from sgp.data.store import Store
from sgp.models.backbones.backbone import Backbone
from sgp.models.base import Stage
from sgp.models.relations.baseline import Baseline
from sgp.runs.run import Run
from sgp.settings import find_class
from sgp.training import cuda_graphs
from sgp.training.step import Step
from tests.quick_hydra import remember_configs
from tests.training.run_files import changed_stages, losses_of, weights_of
from tests.training.stores import changed_store

OF_PIXELS = ("dense_detector", "slot_detector", "pixel2graph")  # see from_pixels
MODELS = sorted(file.stem for file in (CONFIGS / "model").glob("*.yaml") if file.stem not in OF_PIXELS)
COMMON = ["data.store=store.h5", "logger=none", "trainer.epochs=1", "trainer.batch_size=1", "trainer.log_every=99"]
FROZEN = ["backbone=tiny", "backbone.train=false", "backbone.size=32", "backbone.width=16"]


def three_boxes(_, graph):
    """So that every batch has one shape, and the third step is a replay."""
    relations = graph.relations[(graph.relations[:, :2] < 3).all(1)]
    relations = relations if len(relations) else graph.relations[:1] * [0, 0, 1] + [0, 1, 0]
    return replace(graph, boxes=graph.boxes[:3], labels=graph.labels[:3], relations=relations)


def keys_of(name):
    model = compose("train", [f"model={name}"])["model"]
    small = [f"model.{key}=16" for key in model if key.endswith("width")]
    small += [f"model.{key}=1" for key in model if key.endswith(("layers", "steps", "iterations"))]
    on_backbone = getattr(find_class(model["_target_"], Stage, "model"), "builds_on", "backbone") == "backbone"
    return [*COMMON, f"model={name}", *small, *(FROZEN if on_backbone else ["baseline=base"])]


def run_through(name):
    is_detector = name == "detector"  # its step waits for the Hungarian matching, so it cannot be captured
    with counts_at(Step, "__call__") as steps, counts_at(Graph, "replay") as replays:
        run = sgp.train(*keys_of(name), f"trainer.cuda_graphs={not is_detector}", run_dir=name)
    metrics = sgp.evaluate(checkpoint=run, report=False, logger="none")
    store = Store.open("store.h5")
    boxes = None if is_detector else store.split("test")[0].boxes
    graph = sgp.load(run).predict(store.image_paths("test")[0], boxes)
    return {
        "steps": len(steps),
        "waits": sum(after[1] - before[1] for before, after in steps),
        "replays": len(replays),
        "tasks": [task for task in run.tasks if metrics[task]],
        "relations": len(graph.relations),
    }


def from_pixels():
    """A backbone, a detector and a relation model in one phase. Val has three images."""
    keys = [*keys_of("baseline"), "trainer.batch_size=3", "trainer.extraction_batch=2"]
    forward, sizes = Backbone.forward, []

    def noting(backbone, pixels):
        sizes.extend([] if backbone.training else [len(pixels)])
        return forward(backbone, pixels)

    with patch.object(Backbone, "forward", noting):
        counted = count_from_pixels(keys, Path("joint"))
    run = Run.open(Path("joint"))
    sgp.train(*keys_of("pixel2graph"), "backbone.train=true", "trainer.workers=0", run_dir="pixel2graph")
    metrics = sgp.evaluate(checkpoint=run, report=False, logger="none")
    changed = changed_stages(run.build_network().state_dict(), weights_of(run.path))
    return {
        "waits": counted["waits in a step from pixels"],
        "changed": sorted(changed),
        "tasks": [task for task in run.tasks if metrics[task]],
        "validation batches": sizes,
    }


def advice():
    try:
        with patch.object(Backbone, "forward", side_effect=torch.OutOfMemoryError):
            sgp.train(*keys_of("baseline"), "backbone.train=true", run_dir="too_large")
    except sgp.SgpError as error:
        return str(error)


def features(cache_gb):
    """What the model is given in each training step."""
    loss, batches = Baseline.loss, []
    with patch.object(Baseline, "loss", lambda *each: batches.append(each[1]) or loss(*each)):
        keys = ["trainer.log_every=1", "trainer.extraction_batch=1", f"trainer.cache_gb={cache_gb}"]
        run = sgp.train(*keys_of("baseline"), *keys, run_dir=f"cache-{cache_gb}")
    return {
        "boxes": [(str(batch.features.boxes.dtype), batch.features.boxes.cpu().tolist()) for batch in batches],
        "losses": losses_of(run.path),
        "bf16": run.record.bf16,
        "from pixels": batches[0].images is not None,
    }


def main():
    sizes = ["data.train=3", "data.val=3", "data.test=2"]
    changed_store(
        sgp.preprocess("data=shapes", *sizes, "data.store=all.h5", report=False).path, Path("store.h5"), three_boxes
    )
    sgp.train(*keys_of("baseline"), "trainer.device=cpu", run_dir="base")
    found = {}
    with pretend_cuda(free=1), patch.object(cuda_graphs, "EAGER_STEPS", 1):
        for name in MODELS:
            try:
                found[name] = run_through(name)
            except Exception:
                found[name] = {"error": traceback.format_exc()}
        gpi = [*COMMON, "baseline=base", "model.width=16", "model.dropout=0", "trainer.learning_rate=0.02"]
        gpi += ["trainer.baseline_dropout=false"]
        compared = [*gpi, "trainer.log_every=1", "trainer.precision=fp32"]
        sgp.train(*compared, run_dir="streamed")
    with pretend_cuda():
        found |= {"joint": from_pixels(), "advice": advice(), "features": [features(4), features(0)]}
        sgp.train(*compared, run_dir="eager")
        with patch.object(cuda_graphs, "EAGER_STEPS", 1):
            sgp.train(*compared, "trainer.cuda_graphs=true", run_dir="graphs")
        with patch.object(sampling, "MAX_PAIRS", 1):  # one image in each validation batch
            found["counts"] = count_training(gpi, Path("counted"))
    found["losses"] = {path: losses_of(Path(path)) for path in ("streamed", "eager", "graphs")}
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    remember_configs()
    main()
