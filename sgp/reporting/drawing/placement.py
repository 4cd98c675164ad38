"""Where tags, arrows and their names go. Each in turn takes the best of a few places, given those before it.

A point is x + iy, in points from the top left corner. A text is known by its centre and half its size.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgp.graph import Floats

Points = NDArray[np.complexfloating[Any, Any]]

ALONG = np.array([0.5, 0.25, 0.75, 0, 1])  # places of a tag on a side of its box
AROUND = np.outer([25, 45, 70], np.exp(2j * np.pi * np.arange(12) / 12)).ravel()  # others, from the middle of the box
ELBOW_ROOM = 34 + 30j  # between two tags, for an arrow with a name
BULGES = np.array([5, 11, -5, 18, -11, 26, -18, 36, 48])  # of an arrow's middle, to its left
STEPS = np.linspace(0, 1, 21)  # an arrow is tested at these points
PLACES = np.array([10, 8, 12, 6, 14, 4, 16])  # of its name, among them


class Sheet:
    """The room that texts and arrows have taken."""

    def __init__(self, size: complex) -> None:
        self.size = size
        self.centres, self.halves, self.curves = (np.empty(0, complex) for _ in range(3))

    def tag(self, box: Floats, half: complex, boxes: Floats) -> complex:
        """The centre of a tag: on the edge of its box, off the small ones among `boxes`, and apart from other tags."""
        x1, y1, x2, y2 = box
        across, down = x1 + (x2 - x1) * ALONG, 1j * (y1 + (y2 - y1) * ALONG[:3])
        above, below = across + 1j * (y1 - half.imag), across + 1j * (y2 + half.imag)
        edge = np.concatenate([above, below, x1 - half.real + down, x2 + half.real + down])
        further = complex(x1 + x2, y1 + y2) / 2 + AROUND + half.real * np.sign(AROUND.real.round())
        spots = self._inside(np.concatenate([edge, further]), half)
        gaps = abs(spots - spots.real.clip(x1, x2) - 1j * spots.imag.clip(y1, y2))
        costs = np.concatenate([0.3 * np.arange(len(edge)), 7 + 0.3 * gaps[len(edge) :]]) + self._cover(spots, half)
        costs += 0.6 * _overlap(spots[:, None] - self.centres, self.halves + half + ELBOW_ROOM).sum(1)
        middles, halves = (boxes[:, 2:] + boxes[:, :2]) @ [0.5, 0.5j], (boxes[:, 2:] - boxes[:, :2]) @ [0.5, 0.5j]
        hidden = _overlap(spots[:, None] - middles, halves + half).clip(max=2 * half.imag)
        costs += hidden @ (15 / (abs(halves) + 5))
        return self._take(spots[costs.argmin()], half)

    def arrow(self, ends: Points, halves: Points, half: complex) -> tuple[Points, complex]:
        """Between two tags [2]: the start, control point and end of a quadratic curve, and the centre of its name."""
        if ends[0] == ends[1]:  # a loop, on any side of its tag
            outwards = np.array([[-1j], [1j], [1], [-1]])
            border = _border(halves[0], outwards)
            curves = ends[0] + border + outwards * np.array([5j, 48, -5j])
        else:
            left = -1j * np.exp(1j * np.angle(ends[1] - ends[0]))
            controls = ends.mean() + 2 * left * BULGES[:, None]
            curves = np.insert(ends + _border(halves, controls - ends), [1], controls, axis=1)
        points = curves @ [(1 - STEPS) ** 2, 2 * STEPS * (1 - STEPS), STEPS**2]
        spots = self._inside(points[:, PLACES], half)
        costs = 2.0 * np.arange(len(curves)) + abs(self._inside(points, 0j) - points).max(1)
        costs += 8 * (_overlap(points[..., None] - self.centres, self.halves + 1 + 1j) > 0).any(1).sum(1)
        costs += 2 * (abs(points[:, 4:-4, None] - self.curves) < 5).any(2).sum(1)
        heads = _overlap(spots - points[:, -1:], half + 9 + 9j)
        crossed = (_overlap(spots[..., None] - self.curves, half + 2 + 2j) > 0).any(2)
        totals = costs[:, None] + np.arange(len(PLACES)) + self._cover(spots, half) + 5 * heads + 10 * crossed
        curve, place = np.unravel_index(totals.argmin(), totals.shape)
        self.curves = np.append(self.curves, points[curve, 2:-2])
        self._take(points[curve, -2], 2 + 2j)  # keeps later names off the head
        return curves[curve], self._take(spots[curve, place].item(), half)

    def _inside(self, spots: Points, half: complex) -> Points:
        near, far = half + 1 + 1j, self.size - half - 1 - 1j
        return spots.real.clip(near.real, far.real) + 1j * spots.imag.clip(near.imag, far.imag)

    def _cover(self, spots: Points, half: complex) -> Floats:
        depth = _overlap(spots[..., None] - self.centres, self.halves + half)
        return (60 * (depth > 0) + 20 * depth).sum(-1)

    def _take(self, centre: complex, half: complex) -> complex:
        self.centres, self.halves = np.append(self.centres, centre), np.append(self.halves, half)
        return centre


def _overlap(offsets: Points, reach: Points | complex) -> Floats:
    """How deep two rectangles lie in each other, from the offset of their centres and the sum of their half sizes."""
    return np.minimum(reach.real - abs(offsets.real), reach.imag - abs(offsets.imag)).clip(min=0)


def _border(half: Points, direction: Points) -> Points:
    """Where a ray from the centre of a tag has just left it."""
    return direction / np.maximum(abs(direction.real) / (half.real + 1.5), abs(direction.imag) / (half.imag + 1.5))
