"""Finding copies and near-copies: a perceptual hash proposes pairs of images, and their thumbnails decide."""

from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from imagehash import phash
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import gaussian_filter

from sgp.data.images import load_image
from sgp.errors import SgpError
from sgp.graph import Ints
from sgp.progress import tqdm

SIDE = 32  # of a thumbnail
HASH_SIZES = (16, 8)  # the fine hash tells one camera's frames apart, and the coarse one outlasts a shift
MAX_DISTANCE = 0.29  # the share of a hash's bits in which the images of a proposed pair may differ
ORDERS = 64  # in which the hashes are sorted
MAX_MISSES = 4  # comparisons that an image may fail for each hash, which bounds the time when all images look alike
MEAN_ERROR, WORST_ERROR = 0.17, 0.8  # between near-copies, in standard deviations of a thumbnail

Pixels = NDArray[np.uint8]


def find_copies(paths: Sequence[Path | None]) -> Ints:
    """[G] a number that each image shares with its copies, and with theirs."""
    with ThreadPoolExecutor(4) as pool:
        found = list(tqdm(pool.map(_thumbnail, paths), "looking for copies", len(paths), delay=2, leave=False))
    groups, seen = DisjointSet(range(len(paths))), dict[bytes, int]()
    thumbnails = {index: each for index, each in enumerate(found) if each is not None}
    for index, thumbnail in thumbnails.items():
        groups.merge(index, seen.setdefault(thumbnail.tobytes(), index))
    for size in HASH_SIZES:
        hashes = [phash(Image.fromarray(each), size, SIDE // size).hash for each in thumbnails.values()]
        join_copies(groups, np.array(hashes, bool).reshape(-1, size**2), thumbnails)
    return np.array([groups[index] for index in range(len(paths))])


def join_copies(groups: DisjointSet, hashes: NDArray[np.bool_], thumbnails: Mapping[int, Pixels]) -> None:
    """`hashes` has a row of bits for each thumbnail."""
    indices, misses = np.array(list(thumbnails), int), Counter[int]()
    for a, b in zip(*(indices[ends].tolist() for ends in near_pairs(hashes)), strict=True):
        if max(misses[a], misses[b]) < MAX_MISSES and not groups.connected(a, b):
            if are_copies(thumbnails[a], thumbnails[b]):
                groups.merge(a, b)
            else:
                misses.update((a, b))


def near_pairs(hashes: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """Pairs of similar hashes, the nearest first, in G log G time.

    Similar hashes are likely to be neighbours once they are sorted, for at least one random order of their bits.
    """
    random, (count, length), pairs = np.random.default_rng(0), hashes.shape, []
    packed = np.packbits(hashes, axis=1).view(np.uint64)
    for _ in range(ORDERS):
        keys = np.packbits(hashes.take(random.permutation(length)[:64], axis=1)).view(np.uint64)
        order = np.argsort(keys, kind="stable")
        a, b = np.minimum(order[:-1], order[1:]), np.maximum(order[:-1], order[1:])
        bits = np.bitwise_count(packed[a] ^ packed[b]).sum(1, np.int64)
        pairs.append(((bits * count + a) * count + b)[bits <= MAX_DISTANCE * length])
    ranked = np.unique(np.concatenate(pairs), return_counts=True)[0]
    return ranked // count % count, ranked % count


def are_copies(first: Pixels, second: Pixels) -> bool:
    """Whether brightness, contrast, and a small shift or zoom explain the difference between two thumbnails."""
    pair = gaussian_filter(np.array([first, second], float), (0, 1, 1))[:, 2:-2, 2:-2]
    spread = pair.std((1, 2), keepdims=True) + 1
    a, b = (pair - pair.mean((1, 2), keepdims=True)) / spread
    (down, right), (y, x) = np.gradient(a + b), np.indices(a.shape)
    changes = np.reshape([np.ones_like(a), down, right, down * y, right * x], (5, -1)).T
    error = (a - b).ravel() - changes @ np.linalg.lstsq(changes, (a - b).ravel())[0]
    return bool(error.std() < MEAN_ERROR and np.abs(error).max() < WORST_ERROR)


def _thumbnail(path: Path | None) -> Pixels | None:
    """None for an image that is missing or damaged, which the commands that need its pixels report."""
    try:
        image = path and load_image(path, upright=True, at_least=4 * SIDE)
    except SgpError:
        return None
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)) if image else None
