"""A list of findings in images, written twice: as a CSV file, and as a page of thumbnails that open at full size."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, cycle
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from sgp.files import write_csv
from sgp.graph import Floats
from sgp.output_folder import OutputFolder
from sgp.reporting.pages import render

COLOURS = ("#d11241", "#0a66d6", "#0b7d3e", "#a85a00", "#a030d0", "#00757f")  # of the boxes; white is legible on each
CONTEXT = 0.2  # of the boxes' extent, kept around them in a crop
THUMBNAIL, MIN_FULL, MAX_FULL = 360, 720, 2048  # pixels on the longer side


@dataclass(frozen=True)
class View:
    """An image with its boxes, as a page shows it."""

    thumbnail: str  # a data URI, so that the page is of use without its folder
    full: str  # a file beside the page


@dataclass(frozen=True)
class Listing:
    """NAME.csv, NAME.html, and the folder NAME-images."""

    name: str
    folder: OutputFolder
    scratch: Path
    numbers: Iterator[int] = field(default_factory=count)

    @classmethod
    @contextmanager
    def claim(cls, path: Path, name: str) -> Iterator[Self]:
        """Refuses a folder that has a user's own file of these names."""
        folder = OutputFolder(path, f".{name}-files.json")
        with folder.claim([f"{name}.csv", f"{name}.html"]), folder.scratch() as scratch:
            yield cls(name, folder, Path(scratch))

    def view(self, image: Image.Image, boxes: ArrayLike, numbers: Sequence[int] = (), *, crop: bool = False) -> View:
        """Each box is tagged with its number. With `crop`, the thumbnail has only the boxes and their surroundings."""
        corners = np.reshape(boxes, (-1, 2, 2)).clip(0, image.size)
        whole = part = np.array([(0, 0), image.size])
        if crop and len(corners):
            margin = CONTEXT * np.ptp(corners, axis=(0, 1)).max() + 1
            part = np.array([corners.min((0, 1)) - margin, corners.max((0, 1)) + margin]).clip(0, image.size)
        file, content = f"{self.name}-images/{next(self.numbers)}.jpg", io.BytesIO()
        (self.scratch / file).parent.mkdir(exist_ok=True)
        _marked(image, whole, np.clip(max(image.size), MIN_FULL, MAX_FULL), corners, numbers).save(self.scratch / file)
        _marked(image, part, THUMBNAIL, corners, numbers).save(content, "JPEG")
        return View("data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode(), file)

    def write(self, header: Sequence[str], rows: Iterable[Sequence[object]], template: str, **values: Any) -> None:
        write_csv(self.scratch / f"{self.name}.csv", header, rows)
        page = render(template, csv=f"{self.name}.csv", colours=COLOURS, **values)
        (self.scratch / f"{self.name}.html").write_text(page, encoding="utf-8")
        earlier = self.folder.path.glob(f"{self.name}-images/*.jpg")
        self.folder.publish(self.scratch, [f"{file.parent.name}/{file.name}" for file in earlier])


def _marked(image: Image.Image, part: Floats, side: int, corners: Floats, numbers: Sequence[int]) -> Image.Image:
    """A `part` [2, 2] of the image, with `side` pixels on its longer side, and the boxes' `corners` [N, 2, 2]."""
    size, (x1, y1, x2, y2) = part[1] - part[0], part.ravel().tolist()
    scale = side / size.max()
    pixels = np.rint(size * scale).clip(min=1).astype(int).tolist()
    image = image.resize(pixels, box=(x1, y1, x2, y2), reducing_gap=2)
    draw, boxes = ImageDraw.Draw(image), ((corners - part[0]) * scale).reshape(-1, 4).tolist()
    for box, colour in zip(boxes, cycle(COLOURS)):
        draw.rectangle(box, outline=colour, width=2 + side // 600)
    height = 12 + side // 120
    for (left, top, _, _), colour, number in zip(boxes, cycle(COLOURS), numbers):
        top, text, font = max(top - height, 0), f" {number} ", ImageFont.load_default(height)
        draw.rectangle((left, top, left + font.getlength(text), top + height), colour)
        draw.text((left, top + height / 2), text, "white", font, anchor="lm")
    return image
