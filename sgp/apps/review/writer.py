"""A review's findings as a CSV file and a page."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sgp.apps.review.findings import Finding
from sgp.data.store import Store
from sgp.progress import tqdm
from sgp.reporting.listing import Listing

HEADER = ("check", "split", "image_id", "file", "finding", "score", "note", "entities", "boxes", "action")


def write_review(listing: Listing, store: Store, findings: Sequence[Finding], skipped: Mapping[str, str]) -> None:
    """`skipped` says, by check, why it was not made."""
    rows = []
    cards: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for finding in tqdm(findings, "page", leave=False, delay=1):
        graph = store.split(finding.split)[finding.image]
        where = json.dumps(finding.entities), json.dumps(np.round(finding.boxes, 1).tolist())
        what = finding.text, round(finding.score, 6), finding.note
        rows.append((finding.check, finding.split, graph.image_id, graph.file, *what, *where, finding.action))
        whole = finding.check == "missing_label"
        numbers = range(len(graph.boxes)) if whole else finding.entities
        view = None
        if image := store.image(graph.file):
            scale = np.tile(np.divide(image.size, graph.size or image.size), 2)
            boxes = np.reshape(graph.boxes if whole else finding.boxes, (-1, 4)) * scale
            view = listing.view(image, boxes, numbers, crop=not whole)
        labels = [store.vocabulary.labels[graph.labels[number]] for number in numbers]
        name = graph.file or f"{finding.split} image {graph.image_id}"
        cards[finding.check].append(
            {"finding": finding, "view": view, "numbers": numbers, "labels": labels, "name": name}
        )
    listing.write(HEADER, rows, "review.html", store=store.path.name, cards=cards, skipped=skipped)
