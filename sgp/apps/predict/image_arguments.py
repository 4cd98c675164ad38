"""The forms in which Python code may give an image: a path, bytes, a file, a PIL image, an array or a tensor."""

from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from torch import Tensor

from sgp.data.images import check_size, load_image, upright_rgb
from sgp.errors import SgpError

AnyImage = str | PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | Tensor
CHANNELS = (1, 3, 4)  # grey, RGB, RGBA


class ImageArgument:
    """It copies what the caller may close or overwrite, and leaves decoding and any refusal to `decoded`."""

    def __init__(self, image: AnyImage) -> None:
        self.path = Path(image) if isinstance(image, str | PathLike) else None
        self._content: Path | BytesIO | Image.Image | SgpError
        try:
            self._content = _copied(image)
        except SgpError as error:
            self._content = error

    def decoded(self) -> Image.Image:
        """RGB and upright."""
        if isinstance(self._content, SgpError):
            raise self._content
        if not isinstance(self._content, Image.Image):
            self._content = load_image(self._content, upright=True)
        return self._content


def is_image(value: Any) -> bool:
    """Whether it is one image, and not a collection of them."""
    if isinstance(value, np.ndarray | Tensor):
        return value.ndim in (2, 3)
    return isinstance(value, str | PathLike | bytes | bytearray | Image.Image) or hasattr(value, "read")


def _copied(image: Any) -> Path | BytesIO | Image.Image:
    if isinstance(image, str | PathLike):
        return Path(image)
    if isinstance(image, Image.Image):
        return upright_rgb(image)
    if isinstance(image, Tensor):
        if image.ndim != 3 or len(image) not in CHANNELS or not image.numel():
            raise SgpError(f"an image tensor has the shape [3, H, W], or 1 or 4 channels, not {list(image.shape)}")
        check_size((image.shape[2], image.shape[1]), "the tensor")
        return _from_array((image.float() if image.is_floating_point() else image).permute(1, 2, 0).numpy(force=True))
    if isinstance(image, np.ndarray):
        return _from_array(image[:, :, None] if image.ndim == 2 else image)
    try:
        return BytesIO(memoryview(image.read() if hasattr(image, "read") else image))
    except (TypeError, ValueError) as error:  # ValueError: a closed file, or one opened as text
        raise SgpError(
            "an image is a path, bytes, an open binary file, a PIL image, an array or a tensor, "
            f"not this {type(image).__name__}"
        ) from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNELS or not pixels.size:
        raise SgpError(f"an image array has the shape [H, W, 3], or 1 or 4 channels, not {list(pixels.shape)}")
    check_size((pixels.shape[1], pixels.shape[0]), "the array")
    if pixels.dtype.kind == "f" and pixels.min() > -1 / 510 and pixels.max() < 1 + 1 / 510:  # rounding apart
        pixels = (pixels.astype(np.float32) * 255).round().astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise SgpError("an image array or tensor holds uint8, or floats from 0 to 1; do not normalise it")
    return upright_rgb(Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels))
