"""`sgp preprocess`: turn a data set into a store."""

from hydra.utils import get_method
from pydantic import NonNegativeInt

from sgp.cli.launch import Config
from sgp.data.preprocess.pipeline import preprocess
from sgp.data.preprocess.summary import describe
from sgp.reporting.data_report import refresh_report
from sgp.settings import typed


def run(config: Config) -> None:
    seed, wants_report = typed(NonNegativeInt, config["seed"], "seed"), typed(bool, config["report"], "report")
    store = preprocess(get_method(config["data"]["_target_"]), config["data"], seed)
    print(f"{describe(store)}\n\nStore:  {store.path}", flush=True)
    if report := refresh_report(store, wanted=wants_report):
        print(f"Report: {report}")
