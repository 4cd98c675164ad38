"""`sgp preprocess`"""

from collections.abc import Sequence

from sgp.api.config import Config, command_line
from sgp.api.preprocess import preprocess
from sgp.data.preprocess.summary import describe
from sgp.data.store import Store


def run(config: Config, overrides: Sequence[str]) -> None:
    store, report = preprocess(config)
    print(f"{describe(store)}\n\nStore:  {store.path}")
    if report:
        print(f"Report: {report}")
    print(f"Next:   {_next_command(store)}")


def _next_command(store: Store) -> str:
    if "train" not in store.splits:
        return command_line("eval", {"checkpoint": "RUN", "data.store": store.path})
    if len(store.vocabulary.predicates) == 1:
        return command_line("train", {"data.store": store.path, "experiment": "sgdet", "model": "detector"})
    if store.images is None or store.origin.source == "shapes":
        keys = {"model": "baseline", "backbone": "none" if store.images is None else "tiny"}
    else:
        keys = {"experiment": "sgdet"} if store.origin.source in ("coco", "label_studio") else {}
    return command_line("train", {"data.store": store.path, **keys})
