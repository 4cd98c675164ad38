"""`sgp eval`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.evaluate import evaluate


def run(config: Config, overrides: Sequence[str]) -> None:
    if written := evaluate(config):
        print(f"{written.tables}\nWrote in {written.folder}: {', '.join(written.files)}")
