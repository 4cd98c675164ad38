"""Where each node of a diagram stands. Lengths are in points, and y grows downwards.

Each connected part starts from networkx's Kamada-Kawai layout, which takes nodes for points. Nodes then move, one at
a time, to wherever their names and their arrows' names are least in the way. The parts are set in rows.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import networkx as nx
import numpy as np

from sgp.graph import TOP_DRAWN, Floats, Ints, SceneGraph
from sgp.reporting.drawing.content import select
from sgp.reporting.drawing.geometry import Mask, Points, crosses, cuts, overlap
from sgp.reporting.drawing.text import LINK_SIZE, NODE_SIZE, half_size

ARROW = 40.0  # the visible length of an arrow, beside its name
GAP = 5 + 5j  # kept clear around a name
PART_GAP = 14 + 12j
MARGIN = 20 + 20j  # around the whole, both sides together, for arrows that bend
ASPECT = 1.25  # the width of a diagram over its height
SWEEPS = 10
CANDIDATES = 64
COLLISION, CUT, CROSSING = 6.0, 3.0, 1.5  # costs, against 1 for an arrow that is `ARROW` too long


@dataclass(frozen=True)
class Layout:
    centres: dict[int, complex]  # x + iy, by the box's index
    size: complex  # the width and height of the whole


def arrange(graphs: Iterable[SceneGraph], *, top: int | None = TOP_DRAWN, min_score: float = 0) -> Layout:
    """One layout that suits all of `graphs`, which have the same boxes. `top` and `min_score` are as in `draw`."""
    union, note = nx.Graph(), 0j
    for panel, graph in enumerate(graphs):
        content = select(graph, top, min_score)
        if content.note:
            note = _larger({"half": note}, half_size(content.note, LINK_SIZE))
        for entity, name in content.names.items():
            union.add_node(entity, half=_larger(union.nodes.get(entity), half_size(name, NODE_SIZE)))
        for (subject, object), text in content.links.items():
            half = half_size(text, LINK_SIZE, pad=0)
            if subject == object:  # room for a loop above the node
                node = union.nodes[subject]
                node["half"] = _larger(node, complex(half.real, 2 * half.imag + 2.4 * NODE_SIZE))
                continue
            if back := content.links.get((object, subject)):
                half = half_size(f"{text}\n\n{back}", LINK_SIZE, pad=0.7)
            union.add_edge(subject, object, half=_larger(union.edges.get((subject, object)), half))
            union.edges[subject, object].setdefault("panels", []).append(panel)
    parts = sorted(map(sorted, nx.connected_components(union)), key=len, reverse=True)
    layout = _in_rows([_arrange_part(union, part) for part in parts])
    size = complex(max(layout.size.real, 2 * note.real), layout.size.imag + 2 * note.imag)  # a note goes underneath
    shift = (size - layout.size).real / 2
    return Layout({entity: centre + shift for entity, centre in layout.centres.items()}, size)


def _larger(attributes: dict[str, complex] | None, half: complex) -> complex:
    old = attributes["half"] if attributes else 0j
    return complex(max(old.real, half.real), max(old.imag, half.imag))


def _arrange_part(union: nx.Graph, entities: list[int]) -> Layout:
    edges = list(union.edges(entities, data=True))
    panels = [edge[2]["panels"] for edge in edges]
    arrows = max(Counter(chain(*panels)).values(), default=0)  # in the fullest diagram
    part = _Part(
        halves=np.array([union.nodes[entity]["half"] for entity in entities]),
        ends=np.searchsorted(entities, np.array([edge[:2] for edge in edges]).reshape(-1, 2)),
        name_halves=np.array([edge[2]["half"] for edge in edges], complex),
        together=np.array([[not set(one).isdisjoint(other) for other in panels] for one in panels]),
        crowding=max(arrows / len(entities), 1) ** 0.5,
    )
    centres = part.settle() if edges else np.zeros(1, complex)
    every = np.concatenate([centres, centres[part.ends].mean(1)])
    halves = np.concatenate([part.halves, part.name_halves]) + PART_GAP / 2
    low = complex((every - halves).real.min(), (every - halves).imag.min())
    high = complex((every + halves).real.max(), (every + halves).imag.max())
    return Layout(dict(zip(entities, (centres - low).tolist(), strict=True)), high - low)


@dataclass(frozen=True)
class _Part:
    """A connected graph of N nodes and E straight edges, each edge with its name at its middle."""

    halves: Points  # [N]
    ends: Ints  # [E, 2]
    name_halves: Points  # [E]
    together: Mask  # [E, E] whether one diagram has both edges; only then can they be in each other's way
    crowding: float  # arrows are longer by this factor where there are many for each node

    def settle(self) -> Points:
        """[N] the nodes' centres."""
        graph = nx.empty_graph(len(self.halves))
        graph.add_edges_from(self.ends.tolist())
        centres = np.array([complex(*point) for point in nx.kamada_kawai_layout(graph).values()])
        if len(centres) == 2:
            return np.array([0, self._lengths(np.ones(1, complex), np.arange(1))[0]], complex)
        centres *= np.exp(-0.5j * np.angle(((centres - centres.mean()) ** 2).sum()))  # the long axis lies level
        centres *= 2.2 * ARROW * self.crowding / np.median(abs(np.diff(centres[self.ends])))
        rng = np.random.default_rng(0)
        for _ in range(SWEEPS):
            for node in range(len(centres)):
                spots = self._spots(centres, node, rng)
                centres[node] = spots[self._cost(centres, node, spots).argmin()]
        return centres

    def _lengths(self, directions: Points, edges: Ints) -> Floats:
        """How long edges should be: a level one has the widths of its names to clear, an upright one their heights."""
        x, y = abs(directions.real) + 1e-6, abs(directions.imag) + 1e-6
        halves = (*self.halves[self.ends[edges]].T, self.name_halves[edges], self.name_halves[edges])
        return ARROW * self.crowding + np.sum([np.minimum(half.real / x, half.imag / y) for half in halves], axis=0)

    def _spots(self, centres: Points, node: int, rng: np.random.Generator) -> Points:
        """Where a node is, some places near by, and some around its neighbours."""
        others = self.ends[:, ::-1][self.ends == node]
        turns = np.exp(2j * np.pi * rng.random((2, CANDIDATES // 2)))
        near = centres[node] + turns[0] * rng.exponential(ARROW / 2, CANDIDATES // 2)
        far = centres[others].mean() + turns[1] * rng.uniform(1.2, 3.5, CANDIDATES // 2) * ARROW
        return np.concatenate([centres[node : node + 1], near, far])

    def _cost(self, centres: Points, node: int, spots: Points) -> Floats:
        """[K] the cost of moving one node, with its edges and their names, to each of K spots."""
        own = (self.ends == node).any(1)
        others = self.ends[:, ::-1][self.ends == node]
        staying = np.flatnonzero(np.arange(len(centres)) != node)
        start, end = centres[self.ends[~own]].T
        fixed = np.concatenate([centres[staying], (start + end) / 2])
        fixed_halves = np.concatenate([self.halves[staying], self.name_halves[~own]])
        spot, neighbours = spots[:, None], centres[others]
        moving = np.concatenate([spot, (spot + neighbours) / 2], axis=1)[..., None]  # [K, 1 + degree, 1]
        halves = np.concatenate([self.halves[[node]], self.name_halves[own]])[:, None]

        # Which moving things share a diagram with which fixed ones, and with each other. Nodes are in every diagram.
        meet = np.ones((len(halves), len(fixed)), bool)
        meet[1:, len(staying) :] = self.together[own][:, ~own]
        meet_edges, meet_own = meet[:, len(staying) :], np.tri(len(halves), k=-1, dtype=bool)
        meet_own[1:, 1:] &= self.together[own][:, own]

        among = overlap(moving - moving.swapaxes(1, 2), halves + halves.T + GAP) * meet_own
        depth = np.concatenate([overlap(moving - fixed, halves + fixed_halves + GAP) * meet, among], axis=2)
        through = cuts(spot[..., None], neighbours[:, None], fixed, fixed_halves + GAP) & meet[1:]
        through[:, np.arange(len(others)), np.searchsorted(staying, others)] = False  # an edge's own end
        cut = through.sum((1, 2)) + (cuts(start, end, moving, halves + GAP) & meet_edges).sum((1, 2))
        crossings = (crosses(spot[..., None], neighbours[:, None], start, end) & meet_edges[1:]).sum((1, 2))

        lengths = abs(spot - neighbours) + 1e-6
        slack = (lengths - self._lengths((spot - neighbours) / lengths, np.flatnonzero(own))) / ARROW
        stretch = np.where(slack < 0, 12 * slack**2, np.hypot(slack, 1) - 1).sum(1)
        closeness = (ARROW**2 / (abs(spot - centres[staying]) ** 2 + 1)).sum(1)
        drift = abs(spots - centres.mean()) ** 2 / (ARROW**2 * len(centres))
        collisions = np.tanh(depth / GAP.real).sum((1, 2))
        return COLLISION * collisions + CUT * cut + CROSSING * crossings + stretch + 0.5 * closeness + 0.8 * drift


def _in_rows(parts: list[Layout]) -> Layout:
    """The parts in centred rows, of whichever width lets the whole be drawn largest."""
    if not parts:
        return Layout({}, 0j)
    widest = max(part.size.real for part in parts)
    choices = (_rows_of(parts, width) for width in widest * np.geomspace(1, 12, 30))
    return min(choices, key=lambda layout: max(layout.size.real / ASPECT, layout.size.imag))


def _rows_of(parts: list[Layout], limit: float) -> Layout:
    rows: list[list[Layout]] = []
    widths: list[float] = []
    for part in parts:
        # A lone node never stands beside a larger part, where it would seem to belong to it.
        lone_after_linked = rows and len(part.centres) == 1 < len(rows[-1][-1].centres)
        if not rows or lone_after_linked or widths[-1] + part.size.real > limit:
            rows.append([])
            widths.append(0)
        rows[-1].append(part)
        widths[-1] += part.size.real
    centres: dict[int, complex] = {}
    y = 0.0
    for row, width in zip(rows, widths, strict=True):
        x, height = (max(widths) - width) / 2, max(part.size.imag for part in row)
        for part in row:
            corner = complex(x, y + (height - part.size.imag) / 2)
            centres |= {entity: corner + centre for entity, centre in part.centres.items()}
            x += part.size.real
        y += height
    return Layout(centres, complex(max(widths), y))
