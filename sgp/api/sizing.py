"""The one rule by which training fits the size of the store.

A setting written `by_size(A, B)` is A for up to 500 training images, B from 50,000 on, and moves from one to the other
on a logarithmic scale in between. Under 500 images, epochs and patience also grow, up to four times, so that the
number of steps stays. True and false change places half way. Any plain value is left as it is.
"""

import logging
import math
import re

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from sgp.api.config import Config, flat, merged
from sgp.batch import image_sizes_of
from sgp.data.examples import CANVAS_STEP
from sgp.graph import Graphs
from sgp.models.backbones.backbone_settings import Aspect
from sgp.settings import typed

log = logging.getLogger(__name__)

SMALL, LARGE = 500, 50_000  # training images
LENGTHS = ("trainer.epochs", "trainer.patience")
MOST_LENGTHENING = 4
SMALL_BOXES, SMALL_BOX_PIXELS = 10, 13  # the percentile of boxes that is to be this large on the canvas
CANVAS_SIDES = 384, 1024
LIKE_SHAPES = 1.25  # the ratio of two aspects that can share a canvas
BY_SIZE = re.compile(r"by_size\((.*),(.*)\)")


def sized(config: Config, train_images: int) -> Config:
    """The configuration with a number for each `by_size`."""
    return merged(config, _values(config, train_images))


def log_sizes(config: Config, used: Config, train_images: int) -> None:
    """Those of `config`'s `by_size` values that still stand in `used`."""
    standing = dict(flat(used))
    values = {key: value for key, value in _values(config, train_images).items() if standing.get(key) == value}
    if listed := " ".join(f"{key}={str(value).lower()}" for key, value in values.items()):
        images = config["trainer"]["sized_for"] or train_images
        log.info("For %s training images, %s gets %s", f"{images:,}", config["model"]["name"], listed)


def _values(config: Config, train_images: int) -> dict[str, float]:
    images = typed(PositiveInt | None, config["trainer"]["sized_for"], "trainer.sized_for") or train_images
    return {
        key: _value(key, ends.groups(), images)
        for key, value in flat(config)
        if isinstance(value, str) and (ends := BY_SIZE.fullmatch(value))
    }


def _value(key: str, ends: tuple[str, ...], images: int) -> float:
    position = min(max(math.log(images / SMALL) / math.log(LARGE / SMALL), 0), 1)
    if {end.strip() for end in ends} == {"true", "false"}:
        return ends[round(position)].strip() == "true"
    small, large = typed(tuple[PositiveFloat, PositiveFloat], ends, key)
    value = small * (large / small) ** position
    if key in LENGTHS:
        value *= min(max(SMALL / images, 1), MOST_LENGTHENING)
    return round(value) if all(end.strip().isdigit() for end in ends) else float(f"{value:.2g}")


def with_canvas(config: Config, train: Graphs) -> Config:
    """With a number for `backbone.aspect=auto` and `backbone.size=auto`.

    If images differ in shape, and a step has only one, each keeps its own. Otherwise the canvas has the median image's
    shape. It is just large enough for the small boxes, but no larger than the images.
    """
    backbone = config["backbone"]
    if "auto" not in (backbone.get("size"), backbone.get("aspect")):
        return config
    sizes = image_sizes_of(train)
    chosen: dict[str, float | str] = {}
    if (aspect := backbone.get("aspect", 1)) == "auto":
        low, median, high = np.percentile(sizes[:, 0] / sizes[:, 1], [10, 50, 90])
        is_own = high > LIKE_SHAPES * low and config["trainer"]["batch_size"] == 1
        aspect = chosen["backbone.aspect"] = "own" if is_own else float(f"{median:.2f}")
    if (aspect := typed(Aspect, aspect, "backbone.aspect")) == "own":
        full_sizes = np.sqrt(sizes.prod(1))  # the backbone.size at which each image has its own resolution
    else:
        full_sizes = (sizes / [min(aspect, 1), min(1 / aspect, 1)]).max(1)
    box_sides = np.sqrt((train.boxes[:, 2:] - train.boxes[:, :2]).prod(1))
    small = np.percentile(box_sides / np.repeat(full_sizes, train.box_counts), SMALL_BOXES)
    needed = min(np.clip(SMALL_BOX_PIXELS / max(small, 1e-6), *CANVAS_SIDES), np.median(full_sizes))
    if backbone["size"] == "auto":
        chosen["backbone.size"] = CANVAS_STEP * max(round(needed / CANVAS_STEP), 1)
        if needed == CANVAS_SIDES[1] and (pixels := small * needed) < SMALL_BOX_PIXELS / 2:
            message = "A tenth of the boxes get %.0f pixels a side or less: raise backbone.size, or cut the images up"
            log.warning(message, pixels)
    log.info("For these images and their small boxes: %s", " ".join(f"{key}={value}" for key, value in chosen.items()))
    return merged(config, chosen)
