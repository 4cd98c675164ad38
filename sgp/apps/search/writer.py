"""A search's results as a CSV file and a page."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL.Image import Image

from sgp.apps.predict.video import is_video, read_frames
from sgp.apps.search.matching import Match
from sgp.apps.search.results import SearchResults, clock
from sgp.data.images import load_image
from sgp.errors import SgpError
from sgp.progress import tqdm
from sgp.reporting.listing import Listing, View

MAX_CARDS = 500  # on the page


def write_results(results: SearchResults, every: Sequence[Match], folder: Path, images: Path | None) -> None:
    """The page has the `results`, and the table `every` match.

    `images` is the folder that the graphs' files are relative to, or the one file that they came from.
    """
    header = ["score", "file", "image_id", "time", "frame", "match", "entities", "boxes"]
    rows = (
        [round(m.score, 6), m.file, m.image_id, m.time, m.frame, m.text, json.dumps(m.entities), json.dumps(m.boxes)]
        for m in every
    )
    cards, by_file = results.matches[:MAX_CARDS], defaultdict(list)
    views: dict[int, View] = {}
    for card, match in enumerate(cards):
        by_file[match.file].append((card, match))
    with Listing.claim(folder, "search") as listing:
        for file, shown in tqdm(by_file.items() if images else (), "page", leave=False, delay=1):
            assert images
            path, frames = images if images.is_file() else images / file, {match.frame for _, match in shown}
            with suppress(SgpError):  # a card without its image is still of use
                for frame, image in _images(path, frames):
                    views |= {card: listing.view(image, m.boxes, m.entities) for card, m in shown if m.frame == frame}
        listing.write(header, rows, "search.html", results=results, cards=cards, views=views, clock=clock)


def _images(path: Path, frames: set[int | None]) -> Iterator[tuple[int | None, Image]]:
    """A file's one image; or, in one pass, a video's frames up to the last of these, with their numbers."""
    if not is_video(path):
        yield None, load_image(path, upright=True)
        return
    numbers = [0, *filter(None, frames)]
    for frame in read_frames(path, math.gcd(*numbers) or 1):
        yield frame.number, frame.image
        if frame.number >= max(numbers):
            return
