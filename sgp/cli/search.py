"""`sgp search`"""

from collections.abc import Sequence
from pathlib import Path

from sgp.api.config import Config
from sgp.api.search import search


def run(config: Config, overrides: Sequence[str]) -> None:
    results = search(config)
    print(results)
    if config["run_dir"] is not None:
        print(f"Wrote every match to search.csv. Next, open {Path(str(config['run_dir']), 'search.html')}")
    elif results:
        print("Next, add run_dir=OUT to see the images on a page and to get the list as CSV")
