"""How each arrow bends, and where on it its name stands, once the nodes are placed. Lengths are in points."""

from dataclasses import dataclass

import numpy as np

from sgp.graph import Floats
from sgp.reporting.drawing.content import Content
from sgp.reporting.drawing.geometry import Points, overlap, xy
from sgp.reporting.drawing.layout import MARGIN, Layout
from sgp.reporting.drawing.text import LINK_SIZE, NODE_SIZE, half_size

STEPS = np.linspace(0, 1, 41)  # a curve is this many points
BENDS = np.array([0, 8, -8, 14, -14, 21, -21, 30, -30, 45, -45])  # of the middle, from the straight line
PLACES = np.array([20, 17, 23, 14, 26, 11, 29, 8, 32])  # of the name, among the curve's points
CLEARANCE = 1.5 + 1.5j
NAME_GAP = 8 + 5j  # names that are closer read as one
HEAD_ROOM = 7 + 7j  # between a name and a node, for an arrow's head


@dataclass(frozen=True)
class Arrow:
    curve: Points  # from the edge of the subject's name to the edge of the object's
    text: str
    centre: complex  # of the text


def route(content: Content, layout: Layout) -> list[Arrow]:
    """Each arrow in turn takes its best course, given the others'; later rounds let the first ones give way."""
    entities = list(content.names)
    nodes = np.array([layout.centres[entity] for entity in entities], complex)
    node_halves = np.array([half_size(name, NODE_SIZE) for name in content.names.values()], complex)
    ends = [(entities.index(subject), entities.index(object)) for subject, object in content.links]
    halves = np.array([half_size(text, LINK_SIZE, pad=0.1) for text in content.links.values()], complex)

    options = []
    for (subject, object), half in zip(ends, halves, strict=True):
        if subject == object:
            curves, places, costs = _loops(nodes[subject], node_halves[subject], half)
        else:
            curves, places, costs = _bows(nodes[subject], nodes[object], two_way=(object, subject) in ends)
        strangers = np.delete(np.arange(len(nodes)), [subject, object])
        inside = overlap(curves[..., None] - nodes[strangers], node_halves[strangers] + 2 * CLEARANCE) > 0
        costs = costs + 12 * inside.any(1).sum(1)[:, None]
        costs = costs + _depth_cost(overlap(places[..., None] - nodes, node_halves + half + CLEARANCE))
        costs = costs + 0.5 * overlap(places[..., None] - nodes, node_halves + half + HEAD_ROOM).sum(-1)
        beyond = abs(xy(places - layout.size / 2)) + xy(half - (layout.size + MARGIN) / 2)
        costs = costs + _depth_cost(beyond.clip(min=0))
        options.append((curves, places, costs))

    chosen = np.full((len(ends), len(STEPS)), 1e6, complex)  # far from everything, until their first turn
    names = chosen[:, 0].copy()
    for _ in range(3):
        for link, (curves, places, costs) in enumerate(options):
            rest = np.arange(len(ends)) != link
            offsets, reach = places[..., None] - names[rest], halves[rest] + halves[link]
            costs = costs + _depth_cost(overlap(offsets, reach)) + 0.6 * overlap(offsets, reach + NAME_GAP).sum(-1)
            costs += 3 * (overlap(curves[..., None] - names[rest], halves[rest] + CLEARANCE) > 0).any(1).sum(1)[:, None]
            costs += 3 * (overlap(places[..., None, None] - chosen[rest], halves[link] + CLEARANCE) > 0).any(3).sum(2)
            if ends[link][0] == ends[link][1]:  # a loop takes the side that no arrow leaves from
                costs += (abs(curves[:, 8:-8, None] - chosen[rest].ravel()) < 5).any(1).sum(1)[:, None]
            course, place = np.unravel_index(costs.argmin(), costs.shape)
            chosen[link], names[link] = curves[course], places[course, place]

    return [
        Arrow(_between(curve, nodes[list(pair)], node_halves[list(pair)]), text, name)
        for curve, pair, text, name in zip(chosen, ends, content.links.values(), names.tolist(), strict=True)
    ]


def _depth_cost(depth: Floats) -> Floats:
    return (20 * (depth > 0) + 2 * depth).sum(-1)


def _bows(start: complex, end: complex, two_way: bool) -> tuple[Points, Points, Floats]:
    """B curves [B, S], L places for a name on each [B, L], and how unwelcome each choice is in itself [B, L]."""
    bends = BENDS[BENDS > 0] if two_way else BENDS  # the arrow back then bends to the other side
    sideways = 1j * (end - start) / abs(end - start)
    curves = start + (end - start) * STEPS + sideways * bends[:, None] * 4 * STEPS * (1 - STEPS)
    return curves, curves[:, PLACES], abs(bends[:, None]) / 9 + abs(STEPS[PLACES] - 0.5) * 5


def _loops(centre: complex, node_half: complex, half: complex) -> tuple[Points, Points, Floats]:
    """As `_bows`, for a loop on any side of its node, with the name just beyond it."""
    outwards = np.array([[-1j], [1j], [1], [-1]])
    reach, name_reach = (abs(outwards.real) * size.real + abs(outwards.imag) * size.imag for size in (node_half, half))
    curves = centre + outwards * (reach - 6 + 20 * np.sin(np.pi * STEPS) - 9j * np.sin(2 * np.pi * STEPS))
    return curves, centre + outwards * (reach + 16 + name_reach), np.array([[0], [0.1], [0.2], [0.3]])


def _between(curve: Points, nodes: Points, halves: Points) -> Points:
    """The part of a curve that lies outside its two nodes."""
    fine = np.interp(np.linspace(0, 1, 400), STEPS, curve)
    return fine[~overlap(fine[:, None] - nodes, halves + CLEARANCE).any(1)]
