"""Which images a result came from: for the names of caches, for metrics, and to notice a leak between splits."""

import hashlib
from weakref import WeakKeyDictionary

import numpy as np

from sgp import checksums
from sgp.checksums import MISSING, Checksums
from sgp.data.store import Store
from sgp.identity import identity

_checked: WeakKeyDictionary[Store, dict[str, Checksums]] = WeakKeyDictionary()  # once for each opening of a store


def image_checksums(store: Store, split: str) -> Checksums:
    """[G] of the image files. If their whole folder is gone, those last seen, so that caches serve without it."""
    checked, files = _checked.setdefault(store, {}), store.split(split).files
    if split not in checked:
        folder = str(store.images and store.images.resolve())
        index = store.cache / f".images-{split}-{identity(folder, list(files))}.npz"
        if store.images and not store.images.exists() and (last := checksums.read_index(index)) is not None:
            checked[split] = last[:, 0]
        else:
            checked[split] = checksums.checksums([store.image_path(file) for file in files], index)
    return checked[split]


def images_digest(store: Store, split: str, count: int | None = None) -> str:
    """Of a split's images, or its first `count`, and of how they are read."""
    return identity(image_checksums(store, split)[:count], store.origin.upright)


def image_keys(store: Store, split: str, *, pixels: bool) -> Checksums:
    """[G, 2] two ways to know an image again in any store: by its boxes and, with `pixels`, by its file.

    Ids alone would not do, since some sources begin them anew in each split.
    """
    graphs = store.split(split)
    keys = np.full((len(graphs), 2), MISSING, np.int64)
    for index, boxes in enumerate(np.split(graphs.boxes.astype(np.float32), graphs.box_starts[1:-1])):
        if len(boxes):  # one box could be the same in two images by chance, so then the id counts too
            content = boxes.tobytes() + (graphs.image_ids[index].encode() if len(boxes) == 1 else b"")
            keys[index, 0] = int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), signed=True)
    if pixels:
        keys[:, 1] = image_checksums(store, split)
    return keys


def leak_warnings(trained_on: Checksums, store: Store, split: str, *, pixels: bool) -> tuple[str, ...]:
    """A sentence with the count, if any of the split's images are among the keys `trained_on`."""
    keys = image_keys(store, split, pixels=pixels)
    shared = int((np.isin(keys, trained_on) & (keys != MISSING)).any(axis=1).sum())
    return (f"{shared:,} of {len(keys):,} {split} images were trained on",) if shared else ()
