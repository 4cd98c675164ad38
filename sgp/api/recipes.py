"""Whether a network must learn to see the store's images, where the user has left that open.

Everyday photographs are served best by what OWL-ViT knows already. Other images need a backbone that trains.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sgp.api.config import SEARCH_PATH, Config, compose
from sgp.api.config_merge import FIRST_PHASES, NETWORK_SECTIONS, chosen_keys, key_of, under
from sgp.data.store import Store
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.metrics.box_map import BoxMAP
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import Graphs, Task
from sgp.models.detectors.selection import DetectorSettings, Selection, usual_max_boxes
from sgp.runs.detectors import load_detector
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches
from sgp.runs.split_inputs import SplitInputs

log = logging.getLogger(__name__)

BEST, FROM_PIXELS = "experiment=sgdet", "experiment=small"
NAME_A_NETWORK = {*NETWORK_SECTIONS, "backbone.source", "backbone.train", "detector.source", "detector.model"}
RATE, USUAL_BACKBONE_RATE = "trainer.backbone_learning_rate", 1e-4
TRIAL_IMAGES = 12
FAMILIAR = 20  # mAP50 of a pretrained detector that has only been told the labels


def with_recipe(
    config: Config, overrides: Sequence[str], store: Store, start: Run | None, runtime: Runtime
) -> tuple[Config, Sequence[str]]:
    """The configuration to train with, and the overrides that it is composed from."""
    own = [each for each in overrides if key_of(each) != "experiment"]
    if experiment_of(overrides) != [FROM_PIXELS] and not _learns_to_see(config, overrides, store, start, runtime):
        return config, overrides
    chosen = chosen_keys(overrides)
    if start and not {"model", "experiment"} & chosen:
        own.append(f"model={start.model_name}")
    if not any(key.startswith("model.") for key in chosen):
        own = ["model=dense_detector" if each == "model=detector" else each for each in own]
    if RATE not in chosen and (start or {"backbone", "backbone.source"} & chosen):
        own += _backbone_rate(compose("train", [FROM_PIXELS, *own]), start)
    recipe = compose("train", [FROM_PIXELS, *own]) | {key: config[key] for key in ("run_dir", "baseline")}
    if recipe["model"]["name"] != "baseline":  # the recipe's `model` keys are the baseline's
        recipe["model"] = compose("train", [each for each in own if under(key_of(each), ["model", SEARCH_PATH])])[
            "model"
        ]
    return recipe, [FROM_PIXELS, *own]


def _backbone_rate(config: Config, start: Run | None) -> list[str]:
    """The recipe's rate suits only its own backbone, whose weights are unusually large."""
    if start:
        saved = start.config()
        first = next(iter(saved.get(FIRST_PHASES, {}).values()), saved)
        return [f"{RATE}={first['trainer']['backbone_learning_rate']}"]
    if Path(str(config["backbone"].get("source"))).name == compose("train", [FROM_PIXELS])["backbone"]["source"]:
        return []
    log.info("This is not the recipe's own backbone, so it gets %s=%g", RATE, USUAL_BACKBONE_RATE)
    return [f"{RATE}={USUAL_BACKBONE_RATE}"]


def experiment_of(overrides: Sequence[str]) -> list[str]:
    return [each for each in overrides if key_of(each) == "experiment"][-1:]


def _learns_to_see(config: Config, overrides: Sequence[str], store: Store, start: Run | None, runtime: Runtime) -> bool:
    experiment, backbone = experiment_of(overrides), config["backbone"]
    if experiment not in ([], [BEST]) or config["baseline"]:
        return False
    own_parts = sorted(chosen_keys(overrides) & NAME_A_NETWORK)
    if start:
        detector = start.record.network.detector
        return bool(detector and detector.name == "dense_detector" and not {*own_parts} - {"backbone.train"})
    if backbone["name"] == "timm" and backbone["train"]:
        if trains_detector := config["model"]["name"].endswith("detector") or config["detector"]["source"] == "auto":
            log.info("A detector on a backbone that trains takes its other settings from %s", FROM_PIXELS)
        return trains_detector
    if experiment and own_parts:
        log.info("%s is given, so %s does not choose a network for these images", own_parts[0], BEST)
    if not experiment or own_parts:
        return False
    found = runtime.on_main(lambda: _untrained_map(backbone["source"], store, runtime))
    verdict = (
        "knows such images, and stays frozen" if found >= FAMILIAR else f"does not know them: {FROM_PIXELS} learns them"
    )
    log.info("Untrained, OWL-ViT has an mAP50 of %.1f on a few val images, so it %s", found, verdict)
    return found < FAMILIAR


def _untrained_map(source: str, store: Store, runtime: Runtime) -> float:
    """The mAP50 of an open-vocabulary detector, prompted with the store's labels."""
    train, val, runtime = store.split("train"), store.split("val"), replace(runtime, processes=1, cache_gb=0)
    net = load_detector(DetectorSettings(source), store.vocabulary, train.label_counts)
    assert net is not None
    settings = DetectorSettings(max_boxes=usual_max_boxes(train.box_counts))
    runtime.place(net).selection = Selection(settings, store.vocabulary, store.vocabulary)
    annotated = np.flatnonzero(val.box_counts)
    images = np.sort(np.random.default_rng(0).permutation(annotated)[:TRIAL_IMAGES]).tolist()
    loader = SplitInputs(net, store, "val", runtime).detecting_loader()
    batches = map_batches(net.find_boxes, loader, Task.SGDET, runtime, 1, title="trying OWL-ViT", images=images)
    evaluator = Evaluator(Graphs.of(store.vocabulary, (val[image] for image in images)), Task.SGDET, metrics=[BoxMAP])
    found = [boxes.graph(index) for _, boxes in batches for index in range(len(boxes.graphs))]
    evaluator.add(np.arange(len(found)), rank_graphs(found))
    return evaluator.result().metrics["mAP50"]
