"""Configurations that take values from a run: to resume it, to fine-tune it, or to refine it.

A run is data. `MODEL_SECTIONS` says which of its settings define what it trains, and it steers nothing else: imports,
output paths and accounts always come from the user's command.
"""

import logging
import os
import sys
from collections.abc import Collection, Sequence
from typing import Any

from sgp.api.config import SEARCH_PATH, Config, compose, flat, merged
from sgp.errors import SgpError
from sgp.runs.run import Run
from sgp.runs.runtime import RUNTIME_SETTINGS

log = logging.getLogger(__name__)

NETWORK_SECTIONS = ("backbone", "pyramid", "pooler")
MODEL_SECTIONS = (*NETWORK_SECTIONS, "model", "words", "detector", "augment", "loss", "optimizer", "seed")
FIRST_PHASES = "first_phases"  # in a run's config.yaml: the settings of the default detector and baseline
LOSS_WEIGHTS = ("entity_weight", "no_relation_weight")
# Where and how a job runs, as against what it trains.
RUNTIME_KEYS = ("data", "logger", "imports", *(f"trainer.{key}" for key in RUNTIME_SETTINGS))
MACHINE_SETTINGS = tuple(key for key in RUNTIME_SETTINGS if key != "precision")  # never taken from a run
FAST_PATH_KEYS = ("trainer.fixed_shapes", "trainer.cuda_graphs", "trainer.compile")
NON_TRAINING_KEYS = (*RUNTIME_KEYS, *FAST_PATH_KEYS, "run_dir", "resume", "trainer.log_every", "trainer.save_minutes")
SCHEDULE_KEYS = tuple(
    f"trainer.{key}" for key in ("epochs", "minutes", "patience", "batch_size", "learning_rate", "max_pairs")
)
INIT_ONLY_KEYS = ("baseline", "init_from")  # a run holds what it took from these, so on resuming they are not read


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def chosen_keys(overrides: Sequence[str]) -> set[str]:
    """The keys that the user set, as against those that only have their default."""
    return {key_of(override) for override in overrides}


def config_folders(overrides: Sequence[str]) -> list[str]:
    """The override that `--config-dir` became, if any."""
    return [each for each in overrides if key_of(each) == SEARCH_PATH]


def under(key: str, sections: Collection[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def picked(config: Config, keys: Collection[str]) -> dict[str, Any]:
    """The values of these keys and sections, under their dotted keys."""
    return {key: value for key, value in flat(config) if under(key, keys)}


def recipe(config: Config) -> dict[str, Any]:
    """The values that decide what is trained."""
    deciding = picked(config, (*MODEL_SECTIONS, "trainer", FIRST_PHASES))
    return {key: value for key, value in deciding.items() if not under(key, NON_TRAINING_KEYS)}


def resumed(run: Run, config: Config, chosen: Collection[str]) -> Config:
    """The run's own settings, with what the user set this time, if that may change."""
    saved = run.config()
    for group in ("model", "backbone", "pyramid", "pooler", "augment", "loss", "optimizer"):
        key = "name" if "name" in saved[group] else "_target_"
        is_asked = group in chosen or (group == "model" and "experiment" in chosen)
        if (
            is_asked
            and config[group][key] not in (saved[group][key], "auto", saved[group][key].removeprefix("dense_"))
            and (group != "backbone" or run.record.network.backbone)
        ):
            raise SgpError(
                f"{run.path} has the {group} {saved[group][key]}, so it cannot go on with {config[group][key]}; "
                "init_from=RUN begins anew"
            )
    if saved["data"].get("cache") and not config["data"]["cache"]:
        log.warning("The run says that its caches were in %s. Set data.cache to reuse them", saved["data"]["cache"])
    own = {f"trainer.{key}": value for key, value in saved["trainer"].items() if key not in MACHINE_SETTINGS}
    own |= {"logger.name": saved["logger"]["name"], "data.store": str(run.store_path)}
    own |= {"logger.project": os.environ.get("WANDB_PROJECT") or saved["logger"]["project"]}
    own |= {"data.images": saved["data"]["images"]}
    sections = {key: saved[key] for key in (*MODEL_SECTIONS, *INIT_ONLY_KEYS, FIRST_PHASES) if key in saved}
    before, changes = merged(config | sections, own), {}
    for key, value in picked(config, chosen).items():
        was = dict(flat(before)).get(key, value)
        if under(key, (*NON_TRAINING_KEYS, *SCHEDULE_KEYS)):
            changes[key] = value
        elif key in chosen and key not in (*INIT_ONLY_KEYS, "backbone.source") and value not in (was, "auto"):
            raise SgpError(f"{key}={value}, but {run.path} was begun with {was}; init_from=RUN begins anew")
    phase = run.record.phases[run.read("last").get("phase", 0)].last
    if phase in before.get(FIRST_PHASES, {}):  # the keys reach it as they would in a new run
        reaching = SCHEDULE_KEYS if phase == "detector" else ["trainer.max_pairs", "trainer.minutes"]
        changes |= {f"{FIRST_PHASES}.{phase}.{key}": changes[key] for key in reaching if key in changes}
    return merged(before, changes)


def fine_tuned(run: Run, config: Config, overrides: Sequence[str]) -> Config:
    """The run's model, backbone and word vectors, wherever the user did not choose others."""
    chosen, saved = chosen_keys(overrides), run.config()
    if not {"model", "experiment"} & chosen:
        config = compose("train", [f"model={run.model_name}", *overrides]) | {"run_dir": config["run_dir"]}
    sections = [section for section in NETWORK_SECTIONS if section not in chosen]
    sections = [section for section in sections if section != "pooler" or run.record.network.pooler]
    sections += ["model", "words"] * (config["model"]["name"] == run.model_name)
    taken = config | {section: saved[section] for section in sections}
    return merged(taken, {key: value for key, value in flat(config) if key in chosen})


def with_loss_of(baseline: Config, config: Config, chosen: Collection[str]) -> Config:
    """A refiner starts from its baseline's loss, so that the difference between the two is the refiner's doing.

    What the user, an experiment or the refiner's own file has set stays. A class that is not imported is not taken.
    """
    ours, theirs, default = config["loss"], baseline["loss"], compose("train", [])["loss"]
    is_at_hand = (module := theirs["_target_"].rpartition(".")[0]) == "sgp.models.losses" or module in sys.modules
    takes_class = is_at_hand and "loss" not in chosen and ours["_target_"] == default["_target_"]
    taken = theirs if takes_class else {key: theirs[key] for key in LOSS_WEIGHTS if key in theirs and key in ours}
    own = {key: value for key, value in ours.items() if f"loss.{key}" in chosen or value != default.get(key)}
    return config | {"loss": (taken if takes_class else ours | taken) | own}
