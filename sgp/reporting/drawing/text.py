"""Names in a drawing: their colours, their sizes, and keeping them plain text. Lengths are in points."""

import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties, get_font_names
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from sgp.graph import Floats

INK = "#1f2430"
GREY = "#6b7280"
NODE_SIZE, LINK_SIZE, TAG_SIZE = 10.0, 9.0, 8.0
LINE_HEIGHT = 1.2
PAD = 0.3  # around a name on its coloured ground, as a share of the font size
MAX_CHARACTERS = 28
PALETTE = (
    *("#ff6b5e", "#3fa7ff", "#ffd23f", "#3ecf7a", "#c58cff", "#ff9f2e", "#35dcdc", "#ff8ccb", "#b5e034", "#2456d6"),
    *("#b3203c", "#0c7f72", "#8236c9", "#9a5b1e", "#b9d7ff", "#ffd0b0", "#d1219b", "#5d7a12", "#b7f2cf", "#55627d"),
)
# DejaVu Sans comes with matplotlib. The others serve the scripts that it lacks, where they are installed.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Nirmala UI", "Arial Unicode MS")


def colour(entity: int) -> str:
    return PALETTE[entity % len(PALETTE)]


def one_line(text: str, limit: int = MAX_CHARACTERS) -> str:
    """Without line breaks or characters that no font draws, and cut to `limit` characters."""
    text = " ".join(text.split())
    text = "".join("\ufffd" if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def half_size(text: str, size: float, pad: float = PAD) -> complex:
    """Half the width and height of a text with its padding."""
    lines = text.split("\n")
    return size * complex(max(map(_width, lines)) / 2 + pad, LINE_HEIGHT * len(lines) / 2 + pad)


def axes_size(ax: Axes) -> Floats:
    """[2] the room that the axes have been given."""
    pixels = ax.get_position(original=True).transformed(ax.figure.transSubfigure).size
    return np.array(pixels) * 72 / ax.figure.dpi


class Name(Text):
    """A centred text whose size is in data units, so that names laid out apart stay apart in axes of any size.

    It is never read as mathematics or TeX. A letter that no font has becomes a placeholder, without a warning.
    """

    def __init__(self, centre: complex, text: str, size: float, **style: Any) -> None:
        style |= {"ha": "center", "va": "center", "clip_on": False, "in_layout": False}
        super().__init__(
            centre.real, centre.imag, text, fontproperties=_font(), parse_math=False, usetex=False, **style
        )
        self._data_size = size

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        self.set_fontsize(self._data_size * self.axes.bbox.width / self.axes.viewLim.width * 72 / self.axes.figure.dpi)
        with _quiet_about_glyphs():
            super().draw(renderer)

    def get_window_extent(self, renderer: RendererBase | None = None, dpi: float | None = None) -> Bbox:
        with _quiet_about_glyphs():
            return super().get_window_extent(renderer, dpi)


def add_entity(ax: Axes, centre: complex, text: str, size: float, entity: int) -> None:
    """An entity's name on its colour."""
    dark = np.dot(to_rgb(colour(entity)), (0.3, 0.59, 0.11)) < 0.45
    ground = {"boxstyle": f"round,pad={PAD}", "facecolor": colour(entity), "edgecolor": "white", "linewidth": 0.5}
    ax.add_artist(Name(centre, text, size, color="white" if dark else INK, bbox=ground, zorder=5))


@cache
def _font(size: float = NODE_SIZE) -> FontProperties:
    installed = set(get_font_names())
    return FontProperties(
        family=[name for name in FONTS if name in installed], style="normal", weight="normal", size=size
    )


@lru_cache(maxsize=4096)
def _width(line: str) -> float:
    """As a share of the font size."""
    with _quiet_about_glyphs():
        return text_to_path.get_text_width_height_descent(line, _font(1), ismath=False)[0]


@contextmanager
def _quiet_about_glyphs() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield
