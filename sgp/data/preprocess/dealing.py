"""Dealing images to splits, so that copies share a split and an image keeps its split as the data grows."""

from collections import Counter
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from sgp.checksums import checksum
from sgp.data.preprocess.copies import find_copies
from sgp.data.preprocess.layouts import visible
from sgp.data.preprocess.source import ReaderOptions, Source
from sgp.data.preprocess.splits import MAX_VAL_IMAGES, VAL_SHARE, annotated, take
from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.graph import Floats, Graphs, Ints
from sgp.identity import identity

SLACK = 0.15  # of the size that was asked for, by which chance may miss it
NONE = ""  # the split of an image that is left out, or that the earlier store does not have


def deal(splits: dict[str, Graphs], source: Source, options: ReaderOptions) -> dict[str, Graphs]:
    """Leave out what a given test or val split repeats, and cut those that are not given."""
    dealer = Dealer(splits, source.images, options)
    dealer.leave_out("train", "test", near=True)
    # Public data sets come with all three splits, and a near-copy in their val split flatters no test result.
    dealer.leave_out("train", "val", near="test" not in splits)
    dealer.leave_out("val", "test", near=False)
    shares = {"test": options.test, "val": VAL_SHARE if "train" in splits else None}
    if cuts := {name: share for name, share in shares.items() if share and name not in splits}:
        dealer.cut("train" if "train" in splits else "val", cuts, source.drafted)
    return {name: take(dealer.graphs, np.flatnonzero(dealer.split == name)) for name in [*splits, *cuts]}


class Dealer:
    """All images in one list, each with the name of its split."""

    def __init__(self, splits: dict[str, Graphs], images: Path | None, options: ReaderOptions) -> None:
        self.graphs = Graphs.of(next(iter(splits.values())).vocabulary, (g for each in splits.values() for g in each))
        self.split = np.array([name for name, graphs in splits.items() for _ in graphs.image_ids], object)
        self.images, self.options, self.stats = images, options, options.stats
        paths = [images / file if images and (images / file).is_file() else None for file in self.graphs.files]
        self.checksums = np.array([checksum(path) if path else 0 for path in paths])
        self.groups = find_copies(paths)

    def leave_out(self, name: str, held_out: str, *, near: bool) -> None:
        """Drop the images of one split that another has too."""
        own, files = self.split == name, np.array(self.graphs.files)

        def shared(keys: np.ndarray) -> np.ndarray:
            return own & np.isin(keys, np.unique(keys[self.split == held_out]))

        same_file, alike = shared(files) & (files != ""), shared(self.groups)
        repeats = same_file | (alike if near else shared(self.checksums) & (self.checksums != 0))
        if repeats.sum() == own.sum():  # nothing would be left
            repeats = same_file
        self.split[repeats] = NONE
        self.stats.add(f"images that {held_out} repeats (left out)", name, repeats.sum())
        self.stats.add(f"images that look the same as one in {held_out} (kept)", name, (alike & ~repeats).sum())
        if repeats.any():
            self.stats.notes.append(f"Left out of {name}, since {held_out} has them too: {first_few(files[repeats])}.")

    def cut(self, source: str, shares: dict[str, float], drafted: Set[str]) -> None:
        """Move a share of the annotated images from `source` to each new split in turn."""
        dealt, counted, seed = self.split == source, annotated(self.graphs), self.options.seed
        earlier, sizes = self._earlier_splits("test" in shares), np.bincount(self.groups[dealt])
        self.stats.add("images that have a copy or a near-copy (dealt together)", count=sizes[sizes > 1].sum())
        self.stats.add("groups that those copies form", count=np.count_nonzero(sizes > 1))
        file_names = [PurePosixPath(file).name for file in self.graphs.files]
        undrafted = ~np.isin(self.groups, self.groups[[file in drafted for file in self.graphs.files]])
        for name, share in shares.items():
            free = self.split == source
            if name == "test" and (free & undrafted & counted).sum() >= 2:  # a draft flatters the model that made it
                self.stats.add(
                    "images labelled from a model's draft (not dealt to test)", count=(free & ~undrafted).sum()
                )
                free &= undrafted
            rows = np.array(sorted(np.flatnonzero(free), key=file_names.__getitem__), int)
            groups, total = self.groups[rows], counted[rows].sum()
            if total < 2 and name == "test":
                raise SgpError(f"data.test={share:g} needs two annotated {source} images, and there are {total}")
            if total < 2:
                continue
            if len(set(groups[counted[rows]])) < 2:
                self.stats.notes.append(f"All {source} images look the same, so results on {name} are too good.")
                groups = rows
            # Neither moving the files nor adding others changes an image's key.
            keys = (int(self.checksums[row]) or file_names[row] or self.graphs.image_ids[row] for row in rows)
            draws = np.array([int(identity(seed, name, key), 16) / 2**64 for key in keys])
            share = min(share, MAX_VAL_IMAGES / total) if name == "val" else share
            chosen = rows[_draw(groups, counted[rows], draws, earlier[rows], name, share)]
            self.split[chosen] = name
            size = f"{len(chosen):,} of {len(rows):,} images"
            self.stats.notes.append(f"The {name} split was cut from {source}: at random (seed={seed}), {size}.")
        known, stayed = dealt & (earlier != NONE), earlier == self.split
        self.stats.add("images of the earlier store that keep their split", count=(known & stayed).sum())
        self.stats.add("images of the earlier store that change their split", count=(known & ~stayed).sum())

    def _earlier_splits(self, cuts_test: bool) -> np.ndarray:
        """[G] each image's split in the earlier store that has most of them, found by its boxes or its place."""
        keys, best, path = _keys(self.graphs, self.images), [NONE] * len(self.graphs), None
        for store in _earlier_stores(self.options, cuts_test):
            old = [
                (key, name) for name in store.splits for pair in _keys(store.splits[name], store.images) for key in pair
            ]
            splits, uses = dict(old), Counter(key for pair in keys for key in pair) + Counter(key for key, _ in old)
            found = [next((splits[key] for key in pair if key in splits and uses[key] == 2), NONE) for pair in keys]
            if found.count(NONE) < best.count(NONE):
                best, path = found, store.path
        if path:
            self.stats.notes.append(f"Images keep their splits from the earlier store {path}.")
        return np.array(best, object)


def _keys(graphs: Graphs, images: Path | None) -> list[tuple[bytes, str]]:
    folder = images and images.resolve()
    return [(g.boxes.tobytes(), str(folder / g.file) if folder else g.file or g.image_id) for g in graphs]


def _earlier_stores(options: ReaderOptions, cuts_test: bool) -> Iterator[Store]:
    """The one that is named; or else the one that is replaced and those beside it, if cut by this seed and share."""
    if options.splits_from:
        yield Store.open(options.splits_from)
        return
    for path in dict.fromkeys([options.store, *visible(options.store.parent, "*.h5")]):
        with suppress(SgpError):
            store = Store.open(path)
            summary = store.origin.summary
            share = summary.get("test_share", options.test) if "test" in store.splits else None
            if f"(seed={options.seed})" in str(summary.get("notes")) and (share == options.test or not cuts_test):
                yield store


def _draw(groups: Ints, counted: np.ndarray, draws: Floats, earlier: np.ndarray, name: str, share: float) -> np.ndarray:
    """[G] whether an image goes to the split `name`: if it was there before, or if it is new and draws under `share`.

    A group has the draw of its first image. Where chance misses the share by too much, the next groups in the order
    of their draws make up for it, and those that were in another split come last.
    """
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    sizes, total = np.bincount(group, counted), counted.sum()
    was_elsewhere = np.bincount(group, (earlier != name) & (earlier != NONE)) > 0
    stays = (np.bincount(group, earlier == name) > 0) & ~was_elsewhere
    draws = draws[first] + was_elsewhere - stays
    least = max(round(share * total * (1 - SLACK)), 1)
    most = max(least, min(round(share * total * (1 + SLACK)), MAX_VAL_IMAGES if name == "val" else total))
    order, chosen, count = [each for each in np.argsort(draws, kind="stable") if sizes[each] or stays[each]], [], 0
    for each in order:
        is_wanted = stays[each] or ((draws[each] < share or count < least) and count + sizes[each] <= most)
        if is_wanted and count + sizes[each] < total:
            chosen.append(each)
            count += sizes[each]
    if not count:  # every group is too large
        chosen.append(min((each for each in order if sizes[each]), key=sizes.__getitem__))
    return np.isin(group, chosen)
