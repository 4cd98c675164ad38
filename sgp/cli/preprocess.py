"""`sgp preprocess`: turn a data set into a store."""

from pathlib import Path

from hydra.utils import get_method
from pydantic import NonNegativeInt

from sgp.cli.launch import Config
from sgp.data.preprocess.pipeline import preprocess
from sgp.data.preprocess.source import ReaderOptions
from sgp.data.preprocess.summary import describe
from sgp.data.store import check_replaceable
from sgp.settings import call, typed

SHARED_KEYS = ("_target_", "store", "images", "cache")  # the other keys of `data` are the reader's own


def run(config: Config) -> None:
    data = config["data"]
    options = ReaderOptions(
        store=typed(Path, data["store"], "data.store"),
        images=typed(Path | None, data["images"], "data.images"),
        seed=typed(NonNegativeInt, config["seed"], "seed"),
    )
    wants_report: bool = typed(bool, config["report"], "report")
    check_replaceable(options.store)
    settings = {key: value for key, value in data.items() if key not in SHARED_KEYS}
    store = preprocess(call(get_method(data["_target_"]), options, settings=settings, key="data"), options)
    print(f"{describe(store)}\n\nStore:  {store.path}", flush=True)

    report = store.path.with_suffix(".report.html")
    report.unlink(missing_ok=True)  # it describes the store that was replaced
    if wants_report:
        from sgp.reporting.data_report import write_report  # matplotlib is slow to import

        write_report(store, report)
        print(f"Report: {report}")
