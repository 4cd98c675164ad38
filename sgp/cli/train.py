"""`sgp train`"""

import logging
from collections.abc import Sequence

from sgp.api.config import Config, command_line, compose, overrides_of
from sgp.api.config_merge import MACHINE_SETTINGS, picked
from sgp.api.train import train
from sgp.runs.run import Run

log = logging.getLogger(__name__)

MACHINE_KEYS = [f"trainer.{key}" for key in MACHINE_SETTINGS]


def run(config: Config, overrides: Sequence[str]) -> Run:
    finished = train(config, overrides)
    record, monitor = finished.record, finished.config()["trainer"]["monitor"]
    log.info("Finished %s: val %s %.2f, in epoch %d", finished.path, monitor, record.val[monitor], record.best_epoch)
    scored: dict[str, object] = {"checkpoint": finished.path}
    if config["imports"]:
        scored["imports"] = f"[{','.join(config['imports'])}]"
    log.info("Next: %s", command_line("eval", scored))
    return finished


def conclude(runs: Sequence[Run], config: Config, folder: str) -> None:
    """A multirun ends with one table of its runs. It is on val, since it serves to choose among them."""
    from sgp.cli import reproduce  # a single run needs none of the reporting code

    if len({run.record.store_fingerprint for run in runs}) > 1:
        log.info("The runs are on different data, so they share no table")
        return
    keys = {"rows": [run.path.resolve() for run in runs], "split": "val", "report": False, "run_dir": folder}
    keys |= picked(config, (*MACHINE_KEYS, "data.images", "data.cache", "imports"))
    overrides = overrides_of(["logger=none"], keys | {"data.store": runs[0].store_path})
    reproduce.run(compose("reproduce", overrides), overrides)
