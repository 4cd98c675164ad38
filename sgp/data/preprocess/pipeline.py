"""From a source as it was read to a store."""

from collections.abc import Iterator
from dataclasses import replace

from sgp.data.preprocess.sanitize import clean
from sgp.data.preprocess.source import ReaderOptions, Source
from sgp.data.preprocess.splits import cut_val
from sgp.data.preprocess.summary import count
from sgp.data.store import Store, write_store
from sgp.errors import SgpError


def preprocess(source: Source, options: ReaderOptions) -> Store:
    """Clean every split, cut val from train if there is none, and write the store."""
    stats = options.stats
    read = {name: graphs for name, graphs in source.splits.items() if len(graphs)}
    if not read:
        raise SgpError(f"{source.origin.title} has no images")
    splits = {name: clean(graphs, name, stats) for name, graphs in read.items()}
    if not any(len(graphs.relations) for graphs in splits.values()):
        raise SgpError(f"{source.origin.title} has no relation between two of its boxes")
    if "train" in splits and "val" not in splits:
        splits |= cut_val(splits["train"], stats, options.seed)
    stats.notes.extend(f"There is no {name} split." for name in ("train", "test") if name not in splits)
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
