"""`sgp train`"""

import logging
from collections.abc import Sequence

from sgp.api.config import Config, command_line
from sgp.api.train import train

log = logging.getLogger(__name__)


def run(config: Config, overrides: Sequence[str]) -> None:
    finished = train(config, overrides)
    record, monitor = finished.record, finished.config()["trainer"]["monitor"]
    log.info("Finished %s: val %s %.2f, in epoch %d", finished.path, monitor, record.val[monitor], record.best_epoch)
    scored: dict[str, object] = {"checkpoint": finished.path}
    if config["imports"]:
        scored["imports"] = f"[{','.join(config['imports'])}]"
    log.info("Next: %s", command_line("eval", scored))
