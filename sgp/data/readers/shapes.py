"""Generated scenes in which context is worth something by construction.

Every scene has a theme. Half of the labels are unmistakable and belong to one theme. The others are drawn exactly
alike in every theme: the same yellow disc is a sun, a lemon, a ball or a buoy, and only its company says which.
Background, position and size are drawn without regard to theme or label. Relations follow from the boxes alone.
"""

import io
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from functools import cache
from typing import Annotated

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field

from sgp.data.preprocess.source import ReaderOptions, Share, Source
from sgp.data.store import SPLITS, Origin
from sgp.graph import Graphs, Ints, SceneGraph, Vocabulary
from sgp.identity import identity
from sgp.progress import tqdm

SIZE = 96
BOX_COUNTS = (4, 7)
BOX_SIDES = (14, 24)
GAP = 3  # between boxes, in pixels
NEAR, FAR, LARGER = 34, 80, 1.55  # two distances between centres, and a ratio of sides
MAX_RELATIONS = 18
LOOK_ALIKE_SHARE = 0.43  # before the rule that two boxes of each scene are unmistakable

THEMES = (  # two unmistakable labels, then the disc's and the triangle's
    ("moon", "star", "sun", "kite"),
    ("cup", "doughnut", "lemon", "cheese"),
    ("tree", "flower", "ball", "tent"),
    ("fish", "boat", "buoy", "sail"),
)
VOCABULARY = Vocabulary.of(
    [label for theme in THEMES for label in theme],
    ["above", "below", "left of", "right of", "far from", "larger than"],
)

Count = Annotated[int, Field(ge=0, le=100_000)]
Stroke = tuple[Callable[..., None], tuple[float, ...], bool]  # a drawing method, points in 0..100, paint or erase
_oval, _polygon = ImageDraw.ImageDraw.ellipse, ImageDraw.ImageDraw.polygon
_STAR = (50, 0, 63, 35, 100, 38, 71, 62, 82, 100, 50, 78, 18, 100, 29, 62, 0, 38, 37, 35)
LOOKS: dict[str, tuple[str, list[Stroke]]] = {
    "disc": ("#ffe01a", [(_oval, (0, 0, 100, 100), True)]),
    "triangle": ("#ff8a14", [(_polygon, (50, 0, 100, 100, 0, 100), True)]),
    "moon": ("#f5f5f5", [(_oval, (0, 0, 130, 100), True), (_oval, (45, 12, 150, 88), False)]),
    "star": ("#a45cff", [(_polygon, _STAR, True)]),
    "cup": (
        "#2f6bff",
        [
            (_oval, (45, 15, 100, 75), True),
            (_oval, (60, 32, 86, 58), False),
            (_polygon, (0, 0, 70, 0, 62, 100, 8, 100), True),
        ],
    ),
    "doughnut": ("#ff8ad4", [(_oval, (0, 0, 100, 100), True), (_oval, (30, 30, 70, 70), False)]),
    "tree": ("#23c43a", [(_oval, (0, 0, 100, 66), True), (_polygon, (38, 50, 62, 50, 62, 100, 38, 100), True)]),
    "flower": ("#f01e28", [(_oval, (0, 30, 100, 70), True), (_oval, (30, 0, 70, 100), True)]),
    "fish": ("#1fe3e8", [(_oval, (0, 18, 76, 82), True), (_polygon, (55, 50, 100, 0, 100, 100), True)]),
    "boat": (
        "#9c6234",
        [(_polygon, (0, 50, 100, 50, 78, 100, 22, 100), True), (_polygon, (42, 0, 58, 0, 58, 60, 42, 60), True)],
    ),
}
LOOK_OF_LABEL = [look for first, second, _, _ in THEMES for look in (first, second, "disc", "triangle")]


def read(options: ReaderOptions, *, train: Count, val: Count, test: Count | Share) -> Source:
    """The images go into a subfolder named by their content, so no run alters those of another store."""
    if 0 < test < 1:
        test = max(round(test * train), min(train, 1))
        train -= test
    graphs: dict[str, list[SceneGraph]] = {split: [] for split in SPLITS}
    encoded = {}
    for number, (split, count) in enumerate(zip(SPLITS, (train, val, int(test)), strict=True)):
        random = np.random.default_rng([options.seed, number])
        for index in tqdm(range(count), f"{split} scenes", delay=2, leave=False):
            graph = replace(_scene(random), image_id=f"{split}-{index:05}")
            graphs[split].append(graph)
            encoded[graph.image_id] = _paint(graph, random)

    images = options.images or options.store.with_suffix(".images")
    subfolder = identity({image_id: np.frombuffer(png, np.uint8) for image_id, png in encoded.items()})
    (images / subfolder).mkdir(parents=True, exist_ok=True)
    for image_id, png in encoded.items():
        path = images / subfolder / f"{image_id}.png"
        if not path.is_file() or path.read_bytes() != png:
            path.write_bytes(png)

    def captions(image_ids: Set[str]) -> Iterator[str]:
        return (caption for graph in graphs["train"] if graph.image_id in image_ids for caption in _captions(graph))

    splits = {
        split: Graphs.of(VOCABULARY, (replace(graph, file=f"{subfolder}/{graph.image_id}.png") for graph in scenes))
        for split, scenes in graphs.items()
    }
    return Source(splits, Origin("shapes", "Shapes"), images, captions, published=True)


def relate(boxes: Ints) -> Ints:
    """[T, 3] the relations that hold between square boxes; a pair has at most one."""
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2] - boxes[:, 0]
    right, down = np.moveaxis(centres[None] - centres[:, None], 2, 0)  # [N, N] from subject to object
    distance, stacked = np.hypot(right, down), np.abs(down) > np.abs(right)
    near = distance < NEAR
    rules = {  # the first that holds
        "above": near & stacked & (down > 0),
        "below": near & stacked,
        "left of": near & (right > 0),
        "right of": near & (right < 0),
        "far from": distance > FAR,
        "larger than": sides[:, None] > LARGER * sides[None],
    }
    predicates = np.select(list(rules.values()), [VOCABULARY.predicate_index[name] for name in rules])
    return np.column_stack([np.argwhere(predicates), predicates[predicates > 0]])


def _scene(random: np.random.Generator) -> SceneGraph:
    count = int(random.integers(*BOX_COUNTS, endpoint=True))
    while True:
        boxes = _scatter(count, random)
        if len(boxes) == count and 0 < len(relations := relate(boxes)) <= MAX_RELATIONS:
            break
    look_alike = random.permutation(count) < min(random.binomial(count, LOOK_ALIKE_SHARE), count - 2)
    labels = 4 * random.integers(len(THEMES)) + 2 * look_alike + random.integers(2, size=count)
    return SceneGraph(VOCABULARY, boxes.astype(np.float32), labels, relations, size=(SIZE, SIZE))


def _scatter(count: int, random: np.random.Generator, tries: int = 60) -> Ints:
    """Up to `count` squares that keep apart."""
    boxes: list[tuple[int, int, int, int]] = []
    for side in random.integers(*BOX_SIDES, size=count, endpoint=True).tolist():
        for x, y in random.integers(SIZE - side, size=(tries, 2), endpoint=True).tolist():
            if all(max(x1 - x - side, x - x2, y1 - y - side, y - y2) >= GAP for x1, y1, x2, y2 in boxes):
                boxes.append((x, y, x + side, y + side))
                break
    return np.array(boxes)


def _paint(graph: SceneGraph, random: np.random.Generator) -> bytes:
    image = Image.new("RGB", (SIZE, SIZE), tuple(random.integers(20, 56, size=3).tolist()))
    for (x1, y1, x2, _), label in zip(graph.boxes.astype(int).tolist(), graph.labels, strict=True):
        look = LOOK_OF_LABEL[label]
        image.paste(LOOKS[look][0], (x1, y1), silhouette(look, x2 - x1))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


@cache
def silhouette(look: str, side: int) -> Image.Image:
    """The mask of one of `LOOKS` in a square box."""
    mask = Image.new("L", (101, 101))
    for method, points, paint in LOOKS[look][1]:
        method(ImageDraw.Draw(mask), points, fill=255 * paint)
    return mask.resize((side, side), Image.Resampling.BOX)


def _captions(graph: SceneGraph) -> Iterator[str]:
    things = [f"a {VOCABULARY.labels[label]}" for label in graph.labels]
    yield f"{', '.join(things[:-1])} and {things[-1]}"
    _, firsts = np.unique(graph.relations[:, 2], return_index=True)
    for subject, object_, predicate in graph.relations[firsts]:
        yield f"{things[subject]} {VOCABULARY.predicates[predicate]} {things[object_]}"
