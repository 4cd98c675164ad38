"""Reading images, whatever their colour mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from sgp.errors import SgpError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")
TURNS = {  # what sets an image upright, by its EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(path: Path | BinaryIO, *, upright: bool, at_least: int | None = None) -> Image.Image:
    """An RGB image. `upright` applies the file's EXIF rotation.

    Given `at_least`, a large JPEG is reduced as it is decoded, but neither side to fewer pixels than that.
    """
    with _opened(path) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        return _upright(image) if upright else to_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    """A copy of an image that is open already, as `load_image` would give it from its file."""
    check_size(image.size, "the image")
    with _refusing_damage("the image"):
        return _upright(image)


def image_size(path: Path, *, upright: bool) -> tuple[int, int]:
    """The width and height that `load_image` gives, without decoding a JPEG."""
    with _opened(path) as image:
        on_its_side = upright and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        turned_already = image.format == "TIFF"  # Pillow always shows those upright
        return (image.height, image.width) if on_its_side and not turned_already else image.size


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on a sound image if one of those is odd."""
    rgb = to_rgb(image)
    rgb.info = {}  # so that it is not turned again
    turn = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return rgb if turn is None else rgb.transpose(turn)


@contextmanager
def _opened(path: Path | BinaryIO) -> Iterator[Image.Image]:
    name = str(path) if isinstance(path, Path | str) else "the data"
    with _refusing_damage(name), Image.open(path) as image:
        check_size(image.size, name)
        yield image


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise SgpError(f"{name} is past the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise SgpError(f"{name} cannot be read as an image: it is in no format that Pillow knows") from error
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # what Pillow raises for a damaged file
        raise SgpError(f"{name} cannot be read as an image: {error}") from error


def check_size(size: tuple[int, int], name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise SgpError(f"{name} is {size[0]} x {size[1]}, past the limit of {MAX_PIXELS:,} pixels")


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit values, blackens floats, and shows what is under transparent pixels."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F" and (values := np.nan_to_num(np.asarray(image))).max() <= 1:
        image = Image.fromarray((255 * values.clip(min=0)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
