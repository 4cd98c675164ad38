"""Configurations that take values from another: a resumed run's, a fine-tuned one's, and the default baseline's."""

from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from typing import Any

from sgp.cli.launch import Config, compose
from sgp.engine.runs import Run
from sgp.engine.runtime import RUNTIME_KEYS
from sgp.errors import SgpError

# Where and how a job runs, as against what it trains.
RUNTIME_KEYS_ = ("data", "logger", "imports", *(f"trainer.{key}" for key in RUNTIME_KEYS))
NON_TRAINING_KEYS = (
    *RUNTIME_KEYS_,
    *("run_dir", "resume"),
    *(f"trainer.{key}" for key in ("log_every", "save_minutes", "fixed_shapes", "cuda_graphs", "compile")),
)
RESUMABLE = (*NON_TRAINING_KEYS, *(f"trainer.{key}" for key in ("epochs", "patience", "batch_size", "learning_rate")))
INIT_ONLY_KEYS = ("baseline", "init_from")  # a run holds what it took from these, so on resuming they are not read


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def chosen_keys(overrides: Sequence[str]) -> set[str]:
    """The keys that the user set, as against those that only have their default."""
    return {key_of(override) for override in overrides}


def recipe(config: Config) -> dict[str, Any]:
    """The values that decide what is trained, under their dotted keys."""
    return {key: value for key, value in flat(config) if not under(key, (*NON_TRAINING_KEYS, *INIT_ONLY_KEYS))}


def resumed(run: Run, config: Config, chosen: Collection[str]) -> Config:
    """The run's own configuration, with what the user set this time, if that may change."""
    saved = run.config()
    saved["data"]["store"] = str(run.store_path)
    before = dict(flat(saved))
    if ({"model", "experiment"} & set(chosen)) and config["model"]["name"] != run.model_name:
        raise SgpError(f"{run.path} is a run of {run.model_name}, so it cannot go on as {config['model']['name']}")
    if "backbone" in chosen and run.record.blueprint.backbone and config["backbone"]["name"] != run.backbone_name:
        raise SgpError(f"{run.path} has the backbone {run.backbone_name}, so it cannot go on with another")
    for key, value in flat(config):
        if under(key, RESUMABLE) and under(key, chosen):
            assign(saved, key, value)
        elif key in chosen and key not in INIT_ONLY_KEYS and value != before.get(key, value):
            raise SgpError(f"{key}={value}, but {run.path} was begun with {before[key]}; init_from=RUN begins anew")
    return saved


def fine_tuned(run: Run, config: Config, overrides: Sequence[str]) -> Config:
    """The run's model, backbone and word vectors, wherever the user did not choose others."""
    chosen, saved = chosen_keys(overrides), run.config()
    if not {"model", "experiment"} & chosen:
        config = compose("train", [f"model={run.model_name}", *overrides]) | {"run_dir": config["run_dir"]}
    sections = ["backbone"] * ("backbone" not in chosen)
    sections += ["model", "words"] * (config["model"]["name"] == run.model_name)
    merged = config | {section: saved[section] for section in sections}
    for key, value in flat(config):
        if key in chosen:
            assign(merged, key, value)
    return merged


def for_default_baseline(config: Config) -> Config:
    """Default settings and seed, with this job's backbone and circumstances."""
    wanted = compose("train", ["model=baseline", "resume=true"])
    return with_circumstances(wanted | {key: deepcopy(config[key]) for key in ("backbone", "init_from")}, config)


def with_circumstances(wanted: Config, config: Config) -> Config:
    """`wanted`, changed to run where and how `config` does."""
    for key, value in flat(config):
        if under(key, RUNTIME_KEYS_):
            assign(wanted, key, value)
    return wanted


def flat(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value, under its dotted key."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def under(key: str, sections: Collection[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def assign(config: Config, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        config = config.setdefault(section, {})
    config[name] = value
