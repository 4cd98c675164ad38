"""The one rule by which training fits the size of the store.

A setting written `by_size(A, B)` is A for up to 500 training images, B from 50,000 on, and moves from one to the other
on a logarithmic scale in between. Under 500 images, epochs and patience also grow, up to four times, so that the
number of steps stays. True and false change places half way. Any plain value is left as it is.
"""

import logging
import math
import re

from pydantic import PositiveFloat, PositiveInt

from sgp.api.config import Config, flat, merged
from sgp.settings import typed

log = logging.getLogger(__name__)

SMALL, LARGE = 500, 50_000  # training images
LENGTHS = ("trainer.epochs", "trainer.patience")
MOST_LENGTHENING = 4
BY_SIZE = re.compile(r"by_size\((.*),(.*)\)")


def sized(config: Config, train_images: int) -> Config:
    """The configuration with a number for each `by_size`."""
    images = typed(PositiveInt | None, config["trainer"]["sized_for"], "trainer.sized_for") or train_images
    values = {
        key: _value(key, ends.groups(), images)
        for key, value in flat(config)
        if isinstance(value, str) and (ends := BY_SIZE.fullmatch(value))
    }
    if values:
        listed = " ".join(f"{key}={str(value).lower()}" for key, value in values.items())
        rule = f"by_size runs from {SMALL:,} to {LARGE:,}"
        log.info("For %s training images (%s), %s gets %s", f"{images:,}", rule, config["model"]["name"], listed)
    return merged(config, values)


def _value(key: str, ends: tuple[str, ...], images: int) -> float:
    position = min(max(math.log(images / SMALL) / math.log(LARGE / SMALL), 0), 1)
    if {end.strip() for end in ends} == {"true", "false"}:
        return ends[round(position)].strip() == "true"
    small, large = typed(tuple[PositiveFloat, PositiveFloat], ends, key)
    value = small * (large / small) ** position
    if key in LENGTHS:
        value *= min(max(SMALL / images, 1), MOST_LENGTHENING)
    return round(value) if all(end.strip().isdigit() for end in ends) else float(f"{value:.2g}")
