"""Reading images, whatever their colour mode."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from sgp.errors import SgpError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")
OTHER_IMAGE_SUFFIXES = (  # Pillow needs a plugin for these, or has none
    *(".heic", ".heif", ".hif", ".jxl", ".exr", ".svg", ".dcm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".raw"),
)
DEPTHS = (8, 10, 12, 14, 16)  # the bits that a camera may fill, in a file of 16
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
        rgb = _from_deep_colour(image, path) if re.search("RGB;16[BLN]", str(image.tile[:1])) else to_rgb(image)
        return _turned(rgb, image) if upright else rgb


def is_image_file(path: Path) -> bool:
    """Whether it is meant as an image, by its suffix or its first bytes. It may still be unreadable."""
    if path.suffix.lower() in IMAGE_SUFFIXES + OTHER_IMAGE_SUFFIXES:
        return True
    try:
        with _opened(path) as image:
            return not isinstance(image, ImageFile.StubImageFile)  # such as HDF5, which Pillow only recognises
    except SgpError as error:
        return not isinstance(error.__cause__, UnidentifiedImageError)


def upright_rgb(image: Image.Image) -> Image.Image:
    """A copy of an image that is open already, as `load_image` would give it from its file."""
    check_size(image.size, "the image")
    with _refusing_damage("the image"):
        return _turned(to_rgb(image), image)


def image_size(path: Path, *, upright: bool) -> tuple[int, int]:
    """The width and height that `load_image` gives, without decoding a JPEG."""
    with _opened(path) as image:
        on_its_side = upright and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        turned_already = image.format == "TIFF"  # Pillow always shows those upright
        return (image.height, image.width) if on_its_side and not turned_already else image.size


def _turned(rgb: Image.Image, original: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on a sound image if one of those is odd."""
    rgb.info = {}  # so that it is not turned again
    turn = TURNS.get(original.getexif().get(ExifTags.Base.Orientation, 1))
    return rgb if turn is None else rgb.transpose(turn)


@contextmanager
def _opened(path: Path | BinaryIO) -> Iterator[ImageFile.ImageFile]:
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
        raise SgpError(
            f"{name} cannot be read as an image: Pillow does not know its format; use JPEG or PNG"
        ) from error
    except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # what Pillow raises for a damaged file
        raise SgpError(f"{name} cannot be read as an image: {error}") from error


def check_size(size: tuple[int, int], name: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise SgpError(f"{name} is {size[0]} x {size[1]}, past the limit of {MAX_PIXELS:,} pixels")


def to_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit values, blackens floats, and shows what is under transparent pixels."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image)).clip(min=0)
        image = _in_8_bits(255 * values + 0.5 if image.mode == "F" and values.max() <= 1 else values)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _in_8_bits(values: np.ndarray) -> Image.Image:
    """The smallest depth that holds the values gives white, so that a 12-bit image is not nearly black."""
    bits = int(values.max()).bit_length()
    depth = next((depth for depth in DEPTHS if depth >= bits), bits)
    return Image.fromarray((values // 2 ** (depth - 8)).astype(np.uint8))


def _from_deep_colour(image: ImageFile.ImageFile, path: Path | BinaryIO) -> Image.Image:
    """Of 16-bit RGB, Pillow keeps each value's high byte. Told the other byte order, it gives the low one."""

    def swapped(mode: str) -> str:
        return "RGB;16L" if mode == "RGB;16B" else "RGB;16B"

    high = np.asarray(image).astype(np.uint16)
    with Image.open(path) as again:
        for index, tile in enumerate(again.tile):
            args = (swapped(tile.args[0]), *tile.args[1:]) if isinstance(tile.args, tuple) else swapped(str(tile.args))
            again.tile[index] = tile._replace(args=args)
        return _in_8_bits(high << 8 | np.asarray(again))
