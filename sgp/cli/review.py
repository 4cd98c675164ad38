"""`sgp review`"""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from sgp.api.config import Config
from sgp.api.review import review
from sgp.apps.review.findings import Check


def run(config: Config, overrides: Sequence[str]) -> None:
    result = review(config)
    counts = Counter(finding.check for finding in result.findings)
    for check in get_args(Check):
        outcome = f"not checked: {result.skipped[check]}" if check in result.skipped else f"{counts[check]:,} listed"
        print(f"{check.replace('_', ' ') + 's':<22}{outcome}")
    print(f"Wrote {result.table}. Next, open {result.page}")
