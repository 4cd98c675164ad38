"""A list of findings in images, written twice: as a CSV file, and as a page of thumbnails."""

import base64
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from sgp.output_folder import OutputFolder
from sgp.reporting.pages import render

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
COLOURS = ("#e6194b", "#0a7cff", "#12a150", "#e07800", "#a030d0", "#009aa8")  # of the boxes, in their order
CONTEXT = 0.2  # of the boxes' extent, kept around them in a crop


@dataclass(frozen=True)
class Listing:
    folder: OutputFolder
    table: str  # the names of the two files
    page: str

    @classmethod
    @contextmanager
    def claim(cls, path: Path, table: str, page: str) -> Iterator[Self]:
        """Refuses a folder that has a user's own file of either name."""
        folder = OutputFolder(path, f".{Path(table).stem}-files.json")
        with folder.claim([table, page]):
            yield cls(folder, table, page)

    def write(self, header: Sequence[str], rows: Iterable[Sequence[object]], template: str, **values: Any) -> None:
        """In the table, text that a spreadsheet would run as a formula gets an apostrophe before it."""
        with self.folder.scratch() as scratch:
            with Path(scratch, self.table).open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                for row in (header, *rows):
                    writer.writerow(f"'{c}" if isinstance(c, str) and c.startswith(FORMULA_STARTS) else c for c in row)
            Path(scratch, self.page).write_text(render(template, csv=self.table, **values), encoding="utf-8")
            self.folder.publish(Path(scratch))


def thumbnail(image: Image.Image, boxes: ArrayLike = (), *, side: int = 360, crop: bool = False) -> str:
    """The `src` of an image in a self-contained page. With `crop`, it shows only the boxes and their surroundings."""
    corners = np.reshape(boxes, (-1, 2, 2)).clip(0, image.size)
    low, high = np.zeros(2), np.array(image.size)
    if crop:
        margin = CONTEXT * np.ptp(corners, axis=(0, 1)).max() + 1
        low, high = np.maximum(corners.min((0, 1)) - margin, low), np.minimum(corners.max((0, 1)) + margin, high)
    scale = side / (high - low).max()
    small = image.resize(tuple(np.ceil((high - low) * scale).astype(int).tolist()), box=(*low, *high), reducing_gap=2)
    draw = ImageDraw.Draw(small)
    for index, box in enumerate(((corners - low) * scale).reshape(-1, 4).tolist()):
        draw.rectangle(box, outline=COLOURS[index % len(COLOURS)], width=2 + side // 300)
    content = io.BytesIO()
    small.save(content, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
