"""Users' names in a drawing, which stay plain text."""

import unicodedata
import warnings
from functools import lru_cache
from typing import Any

from matplotlib.font_manager import FontProperties, get_font_names
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

# DejaVu Sans comes with matplotlib. The others serve the scripts that it lacks, where they are installed.
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Nirmala UI", "Arial Unicode MS")
FONT = FontProperties(family=sorted(set(FONTS) & set(get_font_names()), key=FONTS.index), size=7.5)
PAD = 0.18  # around a name on its ground, as a share of the font size


class PlainText(Text):
    """Never read as mathematics or TeX. A letter that no font has becomes a placeholder, without a warning."""

    def __init__(self, x: float, y: float, text: str, **style: Any) -> None:
        super().__init__(x, y, text, fontproperties=FONT, parse_math=False, usetex=False, clip_on=False, **style)

    def draw(self, *args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            super().draw(*args, **kwargs)

    def get_window_extent(self, *args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return super().get_window_extent(*args, **kwargs)


def one_line(text: str, limit: int = 28) -> str:
    """Without line breaks or characters that no font draws, and cut to `limit` characters."""
    text = " ".join(text.split())
    text = "".join("\ufffd" if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


@lru_cache(maxsize=4096)
def half_size(text: str) -> complex:
    """Half the width and height of a text on its ground, in points."""
    lines, size = text.split("\n"), FONT.get_size_in_points()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        width = max(text_to_path.get_text_width_height_descent(line, FONT, ismath=False)[0] for line in lines)
    return complex(width / 2 + PAD * size, (0.6 * len(lines) + PAD) * size)
