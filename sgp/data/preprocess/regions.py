"""The upright box around a region that is not one: a turned rectangle, an ellipse, a polygon or a mask."""

import io

import numpy as np
from numpy.typing import ArrayLike

from sgp.data.images import check_size
from sgp.graph import Floats


def around(points: ArrayLike) -> Floats:
    """[4] given x and y of each point."""
    points = np.reshape(points, (-1, 2))
    return np.concatenate([points.min(0), points.max(0)])


def rotation(degrees: float) -> Floats:
    """[2, 2] turns row vectors clockwise, as an image shows them."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]]).round(12)


def around_turned(box: Floats, degrees: float, pivot: Floats) -> Floats:
    return around((box[[[0, 1], [2, 1], [0, 3], [2, 3]]] - pivot) @ rotation(degrees) + pivot)


def around_ellipse(centre: Floats, radii: Floats, degrees: float) -> Floats:
    reach = np.hypot(*(radii[:, None] * rotation(degrees)))
    return around([centre - reach, centre + reach])


def around_brush(code: bytes, width: int, height: int) -> Floats | None:
    """Of Label Studio's run-length code for an RGBA image; None if nothing is painted. Damage raises ValueError."""
    check_size((width, height), "a brush region")
    bits = io.StringIO("".join(f"{byte:08b}" for byte in code))

    def read(count: int) -> int:
        return int(bits.read(count), 2)

    length, value_bits, run_bits = read(32), read(5) + 1, [read(4) + 1 for _ in range(4)]
    if length != 4 * width * height:
        raise ValueError(f"it has {length // 4:,} pixels, not {width} x {height}")
    painted, at = np.zeros(length, bool), 0
    while at < length:
        is_constant, run = read(1), read(run_bits[read(2)]) + 1
        painted[at : at + run] = read(value_bits) if is_constant else [read(value_bits) for _ in range(run)]
        at += run
    alpha = painted.reshape(height, width, 4)[..., 3]
    x, y = np.flatnonzero(alpha.any(0)), np.flatnonzero(alpha.any(1))
    return np.array([x[0], y[0], x[-1] + 1, y[-1] + 1], float) if len(x) else None
