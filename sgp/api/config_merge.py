"""Configurations that take values from another: a resumed run's, a fine-tuned one's, and a default part's.

A run is data. `MODEL_SECTIONS` says which of its settings define what it trains, and it steers nothing else: imports,
output paths and accounts always come from the user's command.
"""

import logging
import os
from collections.abc import Collection, Sequence
from copy import deepcopy
from typing import Any

from sgp.api.config import Config, assign, compose, flat
from sgp.errors import SgpError
from sgp.runs.run import Run
from sgp.runs.runtime import RUNTIME_SETTINGS

log = logging.getLogger(__name__)

MODEL_SECTIONS = ("model", "backbone", "words", "detector", "loss", "optimizer", "seed")
# Where and how a job runs, as against what it trains.
RUNTIME_KEYS = ("data", "logger", "imports", *(f"trainer.{key}" for key in RUNTIME_SETTINGS))
MACHINE_SETTINGS = tuple(key for key in RUNTIME_SETTINGS if key != "precision")  # never taken from a run
FAST_PATH_KEYS = ("trainer.fixed_shapes", "trainer.cuda_graphs", "trainer.compile")
NON_TRAINING_KEYS = (*RUNTIME_KEYS, *FAST_PATH_KEYS, "run_dir", "resume", "trainer.log_every", "trainer.save_minutes")
RESUMABLE_KEYS = (
    *NON_TRAINING_KEYS,
    *(f"trainer.{key}" for key in ("epochs", "patience", "batch_size", "learning_rate")),
)
INIT_ONLY_KEYS = ("baseline", "init_from")  # a run holds what it took from these, so on resuming they are not read


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def chosen_keys(overrides: Sequence[str]) -> set[str]:
    """The keys that the user set, as against those that only have their default."""
    return {key_of(override) for override in overrides}


def recipe(config: Config) -> dict[str, Any]:
    """The values that decide what is trained, under their dotted keys."""
    deciding = (*MODEL_SECTIONS, "trainer")
    return {key: value for key, value in flat(config) if under(key, deciding) and not under(key, NON_TRAINING_KEYS)}


def resumed(run: Run, config: Config, chosen: Collection[str]) -> Config:
    """The run's own settings, with what the user set this time, if that may change."""
    if ({"model", "experiment"} & set(chosen)) and config["model"]["name"] != run.model_name:
        raise SgpError(f"{run.path} is a run of {run.model_name}, so it cannot go on as {config['model']['name']}")
    if "backbone" in chosen and run.record.model.backbone and config["backbone"]["name"] != run.backbone_name:
        raise SgpError(f"{run.path} has the backbone {run.backbone_name}, so it cannot go on with another")
    saved = run.config()
    merged = deepcopy(config) | {key: saved[key] for key in (*MODEL_SECTIONS, *INIT_ONLY_KEYS) if key in saved}
    merged["trainer"] |= {key: value for key, value in saved["trainer"].items() if key not in MACHINE_SETTINGS}
    merged["logger"]["name"] = saved["logger"]["name"]
    merged["logger"]["project"] = os.environ.get("WANDB_PROJECT") or saved["logger"]["project"]
    if saved["data"].get("cache") and not config["data"]["cache"]:
        log.warning("The run says that its caches were in %s. Set data.cache to reuse them", saved["data"]["cache"])
    merged["data"] |= {"store": str(run.store_path), "images": saved["data"]["images"]}
    for group in {"loss", "optimizer"} & set(chosen):
        if config[group]["_target_"] != saved[group]["_target_"]:
            raise SgpError(f"{run.path} was begun with another {group}; init_from=RUN begins anew")
    before = dict(flat(merged))
    for key, value in flat(config):
        if under(key, RESUMABLE_KEYS) and under(key, chosen):
            assign(merged, key, value)
        elif key in chosen and key not in (*INIT_ONLY_KEYS, "backbone.source") and value != before.get(key, value):
            raise SgpError(f"{key}={value}, but {run.path} was begun with {before[key]}; init_from=RUN begins anew")
    return merged


def fine_tuned(run: Run, config: Config, overrides: Sequence[str]) -> Config:
    """The run's model, backbone and word vectors, wherever the user did not choose others."""
    chosen, saved = chosen_keys(overrides), run.config()
    if not {"model", "experiment"} & chosen:
        config = compose("train", [f"model={run.model_name}", *overrides]) | {"run_dir": config["run_dir"]}
    sections = ["backbone"] * ("backbone" not in chosen)
    sections += ["model", "words"] * (config["model"]["name"] == run.model_name)
    merged = deepcopy(config) | {section: saved[section] for section in sections}
    if (run.record.model.baseline or run.record.model).detector and config["baseline"] is None:
        merged["detector"]["source"] = "auto"  # its detector is fine-tuned first
    for key, value in flat(config):
        if key in chosen:
            assign(merged, key, value)
    return merged


def for_default_part(model: str, config: Config) -> Config:
    """For a baseline or a detector that a job needs first: that model's own settings, on the job's backbone."""
    wanted = with_runtime_of(config, compose("train", [f"model={model}"]))
    taken = ["backbone", "init_from", "detector" if model == "baseline" else "seed"]
    if model == "baseline" and not config["backbone"].get("train"):
        wanted = with_runtime_of(config, wanted, FAST_PATH_KEYS)
    return wanted | {key: deepcopy(config[key]) for key in taken}


def with_runtime_of(config: Config, wanted: Config, keys: Collection[str] = RUNTIME_KEYS) -> Config:
    """`wanted`, changed to run where and how `config` does."""
    for key, value in flat(config):
        if under(key, keys):
            assign(wanted, key, value)
    return wanted


def under(key: str, sections: Collection[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)
