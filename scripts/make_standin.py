"""Generate a stand-in for VG150 in Xu et al.'s format, for benchmarks.

    python scripts/make_standin.py DIR [--rows N] [--images] [--captions]
    sgp preprocess data=vg150 data.root=DIR data.store=FILE.h5

At full size it has the benchmark's counts of images, boxes and relations in every split. Its content and its image
ids are made up, so no figure measured on it says anything about accuracy, and its store is never comparable.
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

from sgp.data.readers import vg_reference as reference
from sgp.data.readers.vg150 import FRAME, SPLIT_CODES
from sgp.files import write_json
from sgp.graph import Floats, Ints, starts

FIRST_ID = 10_000_001  # past every id of Visual Genome
SIZES = np.array([(500, 375), (500, 333), (375, 500), (800, 600), (1024, 768)])
SIZE_SHARES = (0.45, 0.3, 0.15, 0.05, 0.05)
CAPTIONS_PER_IMAGE = 50
THEMES = 12
REPEATED_SHARE = 0.15  # of relation rows, which copy the pair of the row before; chance adds more
LABELS, PREDICATES = reference.VOCABULARY.labels, reference.VOCABULARY.predicates[1:]


def make_standin(
    folder: Path, rows: int = reference.ROWS, *, images: bool = False, captions: bool = False, seed: int = 0
) -> None:
    """Write `rows` images' annotations, with every count scaled to match; and on request their JPEGs and captions."""
    random = np.random.default_rng(seed)
    codes, box_counts, relation_counts = _counts(rows, random)
    sizes = random.choice(SIZES, rows, p=SIZE_SHARES)
    boxes, labels = _boxes(sizes, box_counts, random), _labels(box_counts, random)
    ends, predicates = _relations(box_counts, relation_counts, labels, random)

    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"], file["relationships"] = codes.astype(np.int32), ends.astype(np.int32)
        file["labels"], file["predicates"] = labels[:, None] + 1, predicates[:, None] + 1
        file["boxes_1024"], file["boxes_512"] = boxes.astype(np.int32), ((boxes + 1) // 2).astype(np.int32)
        for kind, counts in (("box", box_counts), ("rel", relation_counts)):
            file[f"img_to_first_{kind}"] = np.where(counts, starts(counts)[:-1], -1).astype(np.int32)
            file[f"img_to_last_{kind}"] = np.where(counts, starts(counts)[1:] - 1, -1).astype(np.int32)
    dictionary: dict[str, Any] = {}
    for kind, names in (("label", LABELS), ("predicate", PREDICATES)):
        dictionary[f"{kind}_to_idx"] = {name: index for index, name in enumerate(names, 1)}
        dictionary[f"idx_to_{kind}"] = dict(enumerate(names, 1))
    write_json(folder / "VG-SGG-dicts.json", dictionary)

    files = [f"{'VG_100K_2' if row % 5 > 2 else 'VG_100K'}/{FIRST_ID + row}.jpg" for row in range(rows)]
    listing = (
        {"image_id": FIRST_ID + row, "url": f"/{files[row]}", "width": width, "height": height}
        for row, (width, height) in enumerate(sizes.tolist())
    )
    write_list(folder / "image_data.json", map(json.dumps, listing))
    if captions:
        write_list(folder / "region_descriptions.json", _regions(rows, random))
    if images:
        runs = np.split(np.arange(len(boxes)), starts(box_counts)[1:-1])

        def save(row: int) -> None:
            (path := folder / files[row]).parent.mkdir(exist_ok=True)
            _image(sizes[row], boxes[runs[row]], labels[runs[row]], np.random.default_rng([seed, row])).save(
                path, quality=90
            )

        thread_map(save, range(rows), desc="images", delay=2)


def write_list(path: Path, items: Iterable[str]) -> None:
    """A JSON list of items that are already JSON, without holding them all."""
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        file.writelines(f"{', ' if index else ''}{item}" for index, item in enumerate(items))
        file.write("]")


def long_tail(count: int, power: float = 1.0) -> Floats:
    """[count] shares that fall with rank."""
    weights = 1 / np.arange(1, count + 1) ** power
    return weights / weights.sum()


def _counts(rows: int, random: Generator) -> tuple[Ints, Ints, Ints]:
    """[G] split codes, box counts and relation counts."""
    scale, train_rows = rows / reference.ROWS, int(reference.TRAIN_SHARE * rows)
    codes = np.where(np.arange(rows) < train_rows, SPLIT_CODES["train"], SPLIT_CODES["test"])
    boxes, relations = np.zeros((2, rows), np.int64)

    def spread(total: int, least: int, weights: Floats) -> Ints:
        spare = max(round(total * scale) - least * len(weights), 0)
        return least + random.multinomial(spare, weights / weights.sum()) if len(weights) else np.empty(0, np.int64)

    for code, names in ((SPLIT_CODES["train"], ("val", "train")), (SPLIT_CODES["test"], ("test",))):
        images = [round(reference.COUNTS[name].images * scale) for name in names]
        related = np.sort(random.permutation(np.flatnonzero(codes == code))[: sum(images)])
        for name, part in zip(names, np.split(related, starts(images)[1:-1]), strict=True):
            boxes[part] = spread(reference.COUNTS[name].boxes, 2, random.gamma(4.2, size=len(part)))  # 162 pairs
            weights = boxes[part] * random.gamma(3, size=len(part))
            relations[part] = spread(reference.COUNTS[name].relations, 1, weights)
    other_boxes = reference.BOXES - sum(counts.boxes for counts in reference.COUNTS.values())
    boxes[relations == 0] = spread(other_boxes, 0, random.gamma(1.5, size=np.count_nonzero(relations == 0)))
    return codes, boxes, relations


def _boxes(sizes: Ints, counts: Ints, random: Generator) -> Ints:
    """[N, 4] centre and size in the 1024 frame."""
    frames = np.repeat(sizes * FRAME // sizes.max(1, keepdims=True), counts, axis=0)
    shares = random.lognormal(-1.5, 0.6, (len(frames), 1)) * random.lognormal(0, 0.4, frames.shape)
    sides = (shares.clip(0.04, 0.98) * frames).astype(np.int64)
    return np.hstack([random.integers(frames - sides) + sides // 2, sides])


def _labels(counts: Ints, random: Generator) -> Ints:
    """[N] long-tailed, and alike within an image."""
    themes = np.repeat(random.integers(THEMES, size=len(counts)), counts)
    labels, overall = np.zeros(len(themes), np.int64), random.permutation(long_tail(len(LABELS), 0.7))
    for theme in range(THEMES):
        shares = random.dirichlet(60 * overall + 0.05)
        labels[themes == theme] = random.choice(len(LABELS), np.count_nonzero(themes == theme), p=shares)
    return labels


def _relations(box_counts: Ints, counts: Ints, labels: Ints, random: Generator) -> tuple[Ints, Ints]:
    """[T, 2] ends as rows of the boxes, and [T] predicates: mostly the one that the two labels favour."""
    first_box, boxes = np.repeat(starts(box_counts)[:-1], counts), np.repeat(box_counts, counts)
    subjects = random.integers(boxes)
    ends = first_box[:, None] + np.column_stack([subjects, (subjects + random.integers(1, boxes)) % boxes])
    repeats = (random.random(len(ends)) < REPEATED_SHARE) & (np.diff(first_box, prepend=-1) == 0)
    ends = ends[np.maximum.accumulate(np.where(repeats, 0, np.arange(len(ends))))]

    shares = random.permutation(long_tail(len(PREDICATES), 1.4))
    favourites = random.choice(len(PREDICATES), (len(LABELS), len(LABELS)), p=shares)
    others = random.choice(len(PREDICATES), len(ends), p=shares)
    return ends, np.where(random.random(len(ends)) < 0.65, favourites[*labels[ends].T], others)


def _regions(rows: int, random: Generator) -> Iterator[str]:
    for image_id in tqdm(range(FIRST_ID, FIRST_ID + rows), "captions", delay=2):
        words = random.integers((len(LABELS), len(PREDICATES), len(LABELS)), size=(CAPTIONS_PER_IMAGE, 3)).tolist()
        regions = ", ".join(
            f'{{"region_id": {image_id * CAPTIONS_PER_IMAGE + index}, "image_id": {image_id}, "x": 10, "y": 20, '
            f'"width": 100, "height": 120, "phrase": "a {LABELS[subject]} {PREDICATES[verb]} the {LABELS[other]}"}}'
            for index, (subject, verb, other) in enumerate(words)
        )
        yield f'{{"id": {image_id}, "regions": [{regions}]}}'


def _image(size: Ints, boxes: Ints, labels: Ints, random: Generator) -> Image.Image:
    """Blobs whose colour follows the label, under noise that makes the JPEG about as long as a photograph's."""
    width, height = size.tolist()
    image = Image.new("RGB", (width, height), "grey")
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]) * size.max() / FRAME
    for box, label in zip(corners.tolist(), labels.tolist(), strict=True):
        ImageDraw.Draw(image).ellipse(box, fill=(label % 6 * 51, label // 6 % 5 * 63, label // 30 * 63))
    noise = Image.fromarray(random.integers(256, size=(height, width), dtype=np.uint8)).convert("RGB")
    return Image.blend(image, noise, 0.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=reference.ROWS, help="images (default: %(default)s)")
    parser.add_argument(
        "--images", "--pictures", action="store_true", help="write a JPEG for every image, about 130 kB each"
    )
    parser.add_argument("--captions", action="store_true", help=f"write {CAPTIONS_PER_IMAGE} captions for every image")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.rows < 10:
        parser.error("--rows must be 10 or more")
    if arguments.folder.is_dir() and any(arguments.folder.iterdir()):
        parser.error(f"{arguments.folder} is not empty, and the stand-in's files have the names of the real ones")
    make_standin(**vars(arguments))
