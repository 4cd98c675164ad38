"""A mistyped path is refused at once, before torch takes seconds to import. The commands check what the paths hold."""

import os
from pathlib import Path

from sgp.api.config import Config, flat
from sgp.apps.predict.live import is_live
from sgp.data.store import no_store
from sgp.errors import SgpError
from sgp.runs.hub_runs import repository_of

RUN_KEYS = ("checkpoint", "baseline", "init_from")
FILE_KEYS = ("images", "boxes", "predictions")


def check_paths(command: str, config: Config) -> None:
    paths = {key: value for key, value in flat(config) if isinstance(value, str) and value}
    named = {key: Path(text) for key, text in paths.items() if key in (*RUN_KEYS, *FILE_KEYS, "data.store")}
    is_resumed = command == "train" and config["resume"]  # the run then has its own store, and needs no other run
    for key, path in named.items():
        if os.path.exists(path) or is_resumed:  # noqa: PTH110 (Path.exists raises where permission is denied)
            continue
        if key in RUN_KEYS and not repository_of(path):
            raise SgpError(f"{path} is not a run directory: no such folder")
        if key in FILE_KEYS and not (key == "images" and is_live(paths[key])):
            raise SgpError(f"{key}={path}: no such file or folder")
        if key == "data.store" and command in ("train", "reproduce", "eval"):
            raise no_store(path)
