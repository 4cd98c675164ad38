"""`sgp preprocess`: turn a data set into a store."""

from pathlib import Path

from hydra.utils import get_method
from pydantic import NonNegativeInt

from sgp.api.config import Config, compose, settings_of
from sgp.data.preprocess import pipeline
from sgp.data.store import Store
from sgp.reporting.data_report import refresh_report
from sgp.settings import typed


def preprocess(config: Config) -> tuple[Store, Path | None]:
    """The store, and its report if one is asked for."""
    seed, wants_report = typed(NonNegativeInt, config["seed"], "seed"), typed(bool, config["report"], "report")
    store = pipeline.preprocess(get_method(config["data"]["_target_"]), config["data"], seed)
    augment = settings_of(compose("train", [])["augment"]) if wants_report else {}
    return store, refresh_report(store, augment, wanted=wants_report)
