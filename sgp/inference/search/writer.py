"""A search's results as a CSV file and a page."""

import json
from pathlib import Path

from sgp.data.images import load_image
from sgp.errors import SgpError
from sgp.inference.search.matching import Match
from sgp.inference.search.results import CSV, PAGE, SearchResults, clock
from sgp.progress import tqdm
from sgp.reporting.listing import COLOURS, Listing, thumbnail

MAX_CARDS = 500  # on the page


def write_results(results: SearchResults, folder: Path, images: Path | None) -> None:
    """`images` is the folder that the graphs' files are relative to, or the one file that they came from."""
    header = ["score", "file", "image_id", "time", "frame", "match", "entities", "boxes"]
    rows = (
        [round(m.score, 6), m.file, m.image_id, m.time, m.frame, m.text, json.dumps(m.entities), json.dumps(m.boxes)]
        for m in results
    )
    shown = tqdm(results.matches[:MAX_CARDS], "page", leave=False, delay=1)
    cards = [{"match": match, "time": clock(match.time), "image": _image(match, images)} for match in shown]
    with Listing.claim(folder, CSV, PAGE) as listing:
        listing.write(header, rows, "search.html", results=results, cards=cards, colours=COLOURS)


def _image(match: Match, images: Path | None) -> str | None:
    if images is None or not match.file:
        return None
    try:
        image = load_image(images if images.is_file() else images / match.file, upright=True)
    except SgpError:
        return None
    return thumbnail(image, match.boxes)
