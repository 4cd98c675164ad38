"""Finding a data set's images and taking their sizes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from sgp.data.images import IMAGE_SUFFIXES, image_size
from sgp.data.preprocess.source import PreprocessStats
from sgp.errors import first_few
from sgp.graph import Graphs
from sgp.progress import tqdm

NOMINAL_SIDE = 1024  # stands for the width and height of an image of unknown size
OTHER_SIZE = "declared sizes that disagree with the image (the image wins)"


def locate(images: Path, candidates: Sequence[str]) -> str:
    """The first of the files that is in `images`, or else the first of all."""
    return next((file for file in candidates if (images / file).is_file()), candidates[0])


def image_files(images: Path) -> Iterator[str]:
    """The images in a folder and its subfolders, level by level. A linked folder is entered once."""
    folders, visited = [PurePosixPath()] if images.is_dir() else [], set()
    for place in folders:
        if (real := (images / place).resolve()) in visited:
            continue
        visited.add(real)
        with os.scandir(real) as entries:
            names = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
        folders += [place / name for name, is_folder in names if is_folder and os.access(real / name, os.R_OK)]
        prefix = f"{place}/" if place.parts else ""
        yield from (prefix + name for name, is_folder in names if name.lower().endswith(IMAGE_SUFFIXES))


def named_by_id(splits: dict[str, Graphs], images: Path) -> dict[str, Graphs]:
    """The splits with each image's file, for a source whose images are ID.jpg, ID.png and so on in any subfolder."""
    found = {file.rpartition("/")[2].rpartition(".")[0]: file for file in reversed(list(image_files(images)))}
    return {
        name: replace(graphs, files=[found.get(image_id, f"{image_id}.jpg") for image_id in graphs.image_ids])
        for name, graphs in splits.items()
    }


def measure(
    splits: dict[str, Graphs], images: Path, stats: PreprocessStats, *, upright: bool
) -> tuple[dict[str, Graphs], Path | None]:
    """The splits with each image's own size in place of the declared one, and `images` unless it holds none."""
    measured, missing = {}, {}
    for name, graphs in splits.items():
        sizes, absent = graphs.sizes.copy(), []
        for index, file in enumerate(tqdm(graphs.files, f"{name} image sizes", delay=2, leave=False)):
            if file and (images / file).is_file():
                sizes[index] = image_size(images / file, upright=upright)
            else:
                absent.append(graphs.image_ids[index])
        wrong = np.flatnonzero(graphs.sizes.all(1) & (graphs.sizes != sizes).any(1))
        stats.add(OTHER_SIZE, name, len(wrong))
        if len(wrong):
            named = first_few(graphs.files[index] for index in wrong.tolist())
            stats.notes.append(f"Check the boxes of the {name} images whose size is not as declared ({named}).")
        measured[name], missing[name] = replace(graphs, sizes=sizes), absent

    if all(len(missing[name]) == len(graphs) for name, graphs in splits.items()):
        stats.notes.append(f"No images were found in {images}: train with backbone=none, or set data.images=DIR.")
        return measured, None
    for name, absent in missing.items():
        stats.add("images missing (annotations kept)", name, len(absent))
        if absent:
            stats.notes.append(f"{len(absent):,} {name} images are not in {images} (ids {first_few(absent)}).")
    return measured, images


def fractions_to_pixels(splits: dict[str, Graphs], stats: PreprocessStats) -> tuple[dict[str, Graphs], str]:
    """Scale boxes that are fractions of their image's width and height. Also gives the store's `box_units`."""
    scaled, units = {}, "pixels"
    for name, graphs in splits.items():
        unsized = graphs.sizes[:, 0] == 0
        sizes = np.repeat(np.where(unsized[:, None], NOMINAL_SIDE, graphs.sizes), graphs.box_counts, axis=0)
        scaled[name] = replace(graphs, boxes=(graphs.boxes * np.tile(sizes, 2)).round(2))
        if (with_boxes := np.count_nonzero(unsized & (graphs.box_counts > 0))) > 0:
            stats.add(f"images of unknown size (taken as {NOMINAL_SIDE} x {NOMINAL_SIDE})", name, with_boxes)
            units = f"pixels; an image of unknown size counts as {NOMINAL_SIDE} x {NOMINAL_SIDE}"
    return scaled, units
