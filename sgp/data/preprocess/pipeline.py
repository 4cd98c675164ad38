"""From the `data` settings to a store."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sgp.data.preprocess.misreading import check_boxes, check_relations
from sgp.data.preprocess.sanitize import sanitize
from sgp.data.preprocess.source import ReaderOptions, Share, Source
from sgp.data.preprocess.splits import cut_test, cut_val
from sgp.data.preprocess.summary import count
from sgp.data.store import Store, check_replaceable, write_store
from sgp.errors import SgpError
from sgp.graph import Graphs
from sgp.settings import UserPath, call, typed

SHARED_KEYS = ("_target_", "store", "images", "cache", "test", "force")  # the other keys are the reader's own


def preprocess(reader: Callable[..., Source], data: Mapping[str, Any], seed: int) -> Store:
    """Read a source with the settings under `data`, repair and split it, and write the store."""
    settings = {key: value for key, value in data.items() if key not in SHARED_KEYS}
    test = data.get("test")
    if "test" in inspect.signature(reader).parameters:  # the reader makes its own test split, as `shapes` does
        settings["test"], test = test, None
    options = ReaderOptions(
        store=typed(UserPath, data["store"], "data.store"),
        images=typed(UserPath | None, data.get("images"), "data.images"),
        seed=seed,
        test=typed(Share | None, test, "data.test"),
        force=typed(bool, data.get("force", False), "data.force"),
    )
    check_replaceable(options.store)
    source, stats = call(reader, options, settings=settings, key="data"), options.stats
    read = {name: graphs for name, graphs in source.splits.items() if len(graphs)}
    splits = _complete_splits(_repaired(read, source, options), options)
    stored = count(splits)

    def captions() -> Iterator[str]:
        if "train" in splits:
            for caption in source.captions(set(splits["train"].image_ids)):
                stored.setdefault("captions", {"train": 0})["train"] += 1
                yield caption

    summary = {"read": stats.read or count(read), "events": stats.counts, "stored": stored, "notes": stats.notes}
    vocabulary = next(iter(splits.values())).vocabulary
    origin = replace(source.origin, summary=summary)
    write_store(options.store, vocabulary, splits, origin, source.images, captions())
    return Store.open(options.store)


def _repaired(read: dict[str, Graphs], source: Source, options: ReaderOptions) -> dict[str, Graphs]:
    splits = {name: sanitize(graphs, name, options.stats, source.advice) for name, graphs in read.items()}
    check_boxes(read, source, options)
    check_relations(splits, options)
    if not any(len(graphs.relations) for graphs in splits.values()):
        boxes = sum((options.stats.read or count(read))["boxes"].values())
        raise SgpError(f"{source.origin.title} has {boxes:,} boxes but no relations; {source.advice.no_relations}")
    return splits


def _complete_splits(splits: dict[str, Graphs], options: ReaderOptions) -> dict[str, Graphs]:
    notes = options.stats.notes
    if options.test:
        splits = cut_test(splits, options.test, options.stats, options.seed)
    if "train" not in splits:
        notes.append("There is no train split.")
    elif "val" not in splits:
        splits = splits | cut_val(splits["train"], options.stats, options.seed)
    if "test" not in splits:
        notes.append("There is no test split: data.test=0.2 cuts one.")
    return splits
