"""From the `data` settings to a store."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sgp.data.preprocess.misreading import check_boxes, check_relations
from sgp.data.preprocess.sanitize import sanitize
from sgp.data.preprocess.source import ReaderOptions, Source
from sgp.data.preprocess.splits import limited, with_val
from sgp.data.preprocess.summary import count
from sgp.data.store import Store, check_replaceable, write_store
from sgp.errors import SgpError
from sgp.graph import Graphs, Vocabulary
from sgp.settings import call, typed

SHARED_KEYS = ("store", "images", "test", "limit", "published", "splits_from", "force")  # the rest are the reader's


def preprocess(reader: Callable[..., Source], data: Mapping[str, Any], seed: int) -> Store:
    """Read a source with the settings under `data`, repair and split it, and write the store."""
    settings = {key: value for key, value in data.items() if key not in ("_target_", "cache")}
    own = inspect.signature(reader).parameters.keys() & {"test"}  # `shapes` makes its own test split
    shared = {key: settings.pop(key) for key in SHARED_KEYS if key in settings and key not in own}
    options = typed(ReaderOptions, shared | {"seed": seed}, "data")
    check_replaceable(options.store)
    source, stats = call(reader, options, settings=settings, key="data"), options.stats
    read = {name: graphs for name, graphs in source.splits.items() if len(graphs)}
    splits, origin = _complete_splits(_repaired(read, source, options), source, options), source.origin
    if options.limit:
        splits = limited(splits, options.limit, stats)
        origin = replace(origin, title=f"{origin.title} (at most {options.limit:,} images a split)", comparable=False)
    stored = count(splits)

    def captions() -> Iterator[str]:
        if "train" in splits:
            for caption in source.captions(set(splits["train"].image_ids)):
                stored.setdefault("captions", {"train": 0})["train"] += 1
                yield caption

    summary = {"read": stats.read or count(read), "events": stats.counts, "stored": stored, "notes": stats.notes}
    origin = replace(origin, summary=summary | {"test_share": options.test})
    write_store(options.store, next(iter(splits.values())).vocabulary, splits, origin, source.images, captions())
    return Store.open(options.store)


def _repaired(read: dict[str, Graphs], source: Source, options: ReaderOptions) -> dict[str, Graphs]:
    splits = {name: sanitize(graphs, name, options.stats, source.advice) for name, graphs in read.items()}
    check_boxes(read, source, options)
    check_relations(splits, options)
    if not any(len(graphs.boxes) for graphs in splits.values()):
        raise SgpError(f"{source.origin.title} has no labelled box and no relation; {source.advice.no_relations}")
    if any(len(graphs.relations) for graphs in splits.values()):
        return splits
    options.stats.notes.append(
        f"There are {sum(len(graphs.boxes) for graphs in splits.values()):,} boxes but no relations, so this store "
        f"trains only model=detector. For scene graphs, {source.advice.no_relations}."
    )
    return {name: replace(g, vocabulary=Vocabulary.of(g.vocabulary.labels, ())) for name, g in splits.items()}


def _complete_splits(splits: dict[str, Graphs], source: Source, options: ReaderOptions) -> dict[str, Graphs]:
    notes, is_published = options.stats.notes, source.published if options.published is None else options.published
    if options.test and "test" in splits:
        notes.append(f"data.test={options.test:g} was not applied: the source has its own test split.")
    if is_published and ("test" in splits or not options.test):
        splits = with_val(splits, options.stats, options.seed)
    else:
        from sgp.data.preprocess.dealing import deal  # SciPy is slow to import

        splits = {name: graphs for name, graphs in deal(splits, source, options).items() if len(graphs)}
    if "train" not in splits:
        notes.append("There is no train split.")
    elif "val" not in splits:
        notes.append("There is no val split, and train is too small to spare one.")
    if "test" not in splits:
        notes.append("There is no test split: data.test=0.2 cuts one.")
    return splits
