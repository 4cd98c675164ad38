"""From the keys that every command has to typed values."""

import importlib
import sys
from pathlib import Path

from sgp.api.config import Config
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.output_folder import refuse_link
from sgp.runs.run import Run
from sgp.settings import UserPath, typed


def open_store(data: Config) -> Store:
    """The store that the `data` section names."""
    store, images, cache = (typed(UserPath | None, data[key], f"data.{key}") for key in ("store", "images", "cache"))
    if not store:
        raise SgpError("data.store=FILE.h5 is required")
    return Store.open(store, images, cache)


def store_of(run: Run, data: Config) -> Store:
    """The store that `data` names; or else the run's own, with its images where training had them."""
    if data["store"] is not None:
        return open_store(data)
    images = run.config()["data"]["images"]
    remembered = {"images": images} if images and Path(str(images)).exists() else {}
    chosen = {key: value for key, value in data.items() if value is not None}
    return check_cache(run, open_store(data | remembered | {"store": str(run.store_path)} | chosen))


def check_cache(run: Run, store: Store) -> Store:
    """A store that came inside a run directory must not lead the caches out of it."""
    if store.cache.parent.resolve().is_relative_to(run.path.resolve()):
        refuse_link(store.cache)
    return store


def import_modules(config: Config) -> None:
    """Those under `imports`, which define models or losses of the user's own. The current folder is searched too."""
    for module in typed(list[str], config["imports"], "imports"):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise SgpError(f"imports=[{module}]: {error}") from error
