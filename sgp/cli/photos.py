"""`sgp photos`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.photos import photos
from sgp.cli.predict import report


def run(config: Config, overrides: Sequence[str]) -> None:
    report(photos(config))
