"""`sgp preprocess`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.preprocess import preprocess
from sgp.data.preprocess.summary import describe


def run(config: Config, overrides: Sequence[str]) -> None:
    store, report = preprocess(config)
    print(f"{describe(store)}\n\nStore:  {store.path}")
    if report:
        print(f"Report: {report}")
