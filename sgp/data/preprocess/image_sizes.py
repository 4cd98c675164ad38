"""Finding a data set's pictures and taking their sizes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sgp.data.images import image_size
from sgp.data.preprocess.source import PreprocessStats
from sgp.errors import first_few
from sgp.graph import Graphs


def locate(images: Path, candidates: Sequence[str]) -> str:
    """The first of the files that is in `images`, or else the first of all."""
    return next((file for file in candidates if (images / file).is_file()), candidates[0])


def measure(
    splits: dict[str, Graphs], images: Path, stats: PreprocessStats, *, upright: bool
) -> tuple[dict[str, Graphs], Path | None]:
    """The splits with each picture's own size in place of the declared one, and `images` unless it holds none."""
    measured, missing = {}, {}
    for name, graphs in splits.items():
        sizes, absent = graphs.sizes.copy(), []
        for index, file in enumerate(tqdm(graphs.files, f"{name} picture sizes", delay=2, leave=False)):
            if file and (images / file).is_file():
                sizes[index] = image_size(images / file, upright=upright)
            else:
                absent.append(graphs.image_ids[index])
        wrong = np.flatnonzero(graphs.sizes.all(1) & (graphs.sizes != sizes).any(1))
        stats.add("declared sizes that disagree with the picture (the picture wins)", name, len(wrong))
        if len(wrong):
            named = first_few(graphs.files[index] for index in wrong.tolist())
            stats.notes.append(f"Check the boxes of the {name} pictures whose size is not as declared ({named}).")
        measured[name], missing[name] = replace(graphs, sizes=sizes), absent

    if all(len(missing[name]) == len(graphs) for name, graphs in splits.items()):
        stats.notes.append(f"No pictures were found in {images}: train with backbone=none, or set data.images=DIR.")
        return measured, None
    for name, absent in missing.items():
        stats.add("pictures missing (annotations kept)", name, len(absent))
        if absent:
            stats.notes.append(f"{len(absent):,} {name} pictures are not in {images} (ids {first_few(absent)}).")
    return measured, images
