"""`sgp review`"""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from tabulate import tabulate

from sgp.api.config import Config
from sgp.api.review import review
from sgp.apps.review.findings import Check
from sgp.errors import SgpError, first_few

PRINTED = 10  # of the ranked images


def run(config: Config, overrides: Sequence[str]) -> None:
    result = review(config)
    counts = Counter(finding.check for finding in result.findings)
    if result.ranked:
        rows = [(f"{each.doubt:.1f}", each.file) for each in result.ranked[:PRINTED]]
        print(tabulate(rows, ["doubt", "file"], disable_numparse=True, colalign=["right", "left"]))
        print(f"\nRanked {len(result.ranked):,} images by the mistakes that the run expects to make in them")
    for check in () if result.ranked else get_args(Check):
        outcome = f"not checked: {result.skipped[check]}" if check in result.skipped else f"{counts[check]:,} listed"
        print(f"{check.replace('_', ' ') + 's':<22}{outcome}")
    print(f"Wrote {result.table}. Next, open {result.page}")
    if result.failed:
        tried = len(result.ranked) + len(result.failed)
        raise SgpError(f"{len(result.failed):,} of {tried:,} files failed: {first_few(result.failed)}")
