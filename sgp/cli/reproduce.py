"""`sgp reproduce`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.reproduce import reproduce


def run(config: Config, overrides: Sequence[str]) -> None:
    if table := reproduce(config, overrides):
        print(f"{table.text}\nWrote in {table.folder}: table.md, table.tex, table.json, table.html")
        print(f"Next, open {table.folder / 'table.html'}")
