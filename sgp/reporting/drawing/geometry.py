"""What touches what. A point is a complex number; a rectangle is its centre and its half size. All broadcast."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgp.graph import Floats

Points = NDArray[np.complexfloating[Any, Any]]
Mask = NDArray[np.bool_]


def xy(points: Points) -> Floats:
    """[..., 2]"""
    return np.stack([points.real, points.imag], axis=-1)


def overlap(offset: Points, reach: Points) -> Floats:
    """How deep two rectangles lie in each other, given the offset of their centres and the sum of their half sizes."""
    return np.minimum(reach.real - abs(offset.real), reach.imag - abs(offset.imag)).clip(min=0)


def cuts(start: Points, end: Points, centre: Points, half: Points) -> Mask:
    """Whether a segment passes through a rectangle."""
    along, offset = (end - start) / 2, centre - (start + end) / 2
    x, y = abs(along.real), abs(along.imag)
    near = (abs(offset.real) < half.real + x) & (abs(offset.imag) < half.imag + y)
    return near & (abs(_cross(offset, along)) < half.real * y + half.imag * x)


def crosses(a: Points, b: Points, c: Points, d: Points) -> Mask:
    """Whether the segments ab and cd cross; sharing an end does not count."""
    return (_cross(b - a, c - a) * _cross(b - a, d - a) < -1) & (_cross(d - c, a - c) * _cross(d - c, b - c) < -1)


def _cross(a: Points, b: Points) -> Floats:
    return a.real * b.imag - a.imag * b.real
