"""`sgp reproduce`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.reproduce import reproduce


def run(config: Config, overrides: Sequence[str]) -> None:
    if table := reproduce(config, overrides):
        print(f"{table.text}\nWrote in {table.folder}: table.md, table.tex, table.json, table.html")
        if table.report:
            print(f"Each row's first seed has a report, such as {table.report}")
