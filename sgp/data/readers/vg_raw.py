"""A VG150-like data set, rebuilt from Visual Genome's official JSON (v1.2 or v1.4) by Xu et al.'s steps.

Other data in the same layout is read without those steps, with its own names and all of its boxes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import PositiveInt

from sgp.data.download import Remote, fetch
from sgp.data.preprocess.collector import commonest
from sgp.data.preprocess.image_sizes import measure
from sgp.data.preprocess.layouts import SPLIT_NAMES
from sgp.data.preprocess.misreading import stop_unless_forced
from sgp.data.preprocess.sanitize import MISSING_BOX
from sgp.data.preprocess.source import Advice, PreprocessStats, ReaderOptions, Source, folder
from sgp.data.readers import vg_reference as reference
from sgp.data.readers.vg150 import SPLIT_CODES, Val, split_rows
from sgp.data.readers.vg_files import HOME, NAMES, Folder, ImageRecord, from_visual_genome, without_corrupt
from sgp.data.readers.vg_join import Merged, merged_images, speller
from sgp.data.readers.vg_steps import parse_aliases
from sgp.data.store import Origin
from sgp.errors import SgpError, first_few
from sgp.graph import UNKNOWN, Graphs, SceneGraph, Vocabulary
from sgp.settings import UserPath

ALIAS_KEYS = ("object_aliases", "predicate_aliases")
LEAST_NAMED = 0.1  # of the boxes: with fewer in VG150's vocabulary, the data is not Visual Genome
ADVICE = Advice(
    boxes="In Visual Genome's layout, x and y are a box's top left corner and w and h its size, in pixels",
    no_relations="fill relationships.json; data.labels and data.predicates may have cut them all",
)


def read(
    options: ReaderOptions,
    *,
    root: UserPath | None,
    download: bool | None,
    visual_genome: bool | None,
    aliases: UserPath | None,
    labels: PositiveInt | None,
    predicates: PositiveInt | None,
    val: Val,
    files: dict[str, Remote],
) -> Source:
    stats = options.stats
    source = Folder.open(options, root, download, {key: files[key] for key in files if key not in ALIAS_KEYS})
    paths = source.require("objects", "the boxes"), source.require("relationships", "the relations")
    image_records = source.image_records()
    if visual_genome is None:
        has_aliases = aliases or any(map(source.find, ALIAS_KEYS))
        visual_genome = bool(source.download or has_aliases or any(map(from_visual_genome, image_records.values())))
    if visual_genome:
        image_records = without_corrupt(image_records, stats)
    listed = source.image_list(image_records, reference.VOCABULARY)
    early = PreprocessStats() if options.limit else stats  # with a limit, the images may be yet to come
    measured, images = measure({"all": listed}, source.images, early, upright=False)
    listed = measured["all"]
    unsized = [listed.image_ids[row] for row in np.flatnonzero(listed.sizes[:, 0] == 0).tolist()]
    if visual_genome and unsized:
        raise SgpError(
            f"{len(unsized):,} images have neither a file nor a size in image_data.json, and the rule for "
            f"small boxes needs the image sizes: {first_few(unsized)}"
        )

    places = [folder(aliases, "data.aliases")] if aliases else [source.root, HOME]
    tables = [
        _aliases(NAMES[key][0], places, files[key] if visual_genome and download is not False else None, stats)
        if visual_genome or aliases or source.find(key)
        else {}
        for key in ALIAS_KEYS
    ]
    spellers = [speller(table, visual_genome=visual_genome) for table in tables]
    merged = dict(merged_images(listed, *paths, spellers, stats, visual_genome))
    rows = _in_vocabulary(merged, listed, (labels, predicates), options, visual_genome)

    members = _members(list(image_records.values()), options, visual_genome=visual_genome)
    splits = split_rows(rows, members, val, options)
    if options.limit:
        splits, images = measure(source.limited(splits), source.images, stats, upright=False)
    stats.notes.append(
        "Rebuilt from the raw files, so not comparable with published VG150 results. For data of your own, "
        "data.visual_genome=false keeps every name and box."
        if visual_genome
        else "Read as your own data, with its own names: data.visual_genome=true applies Visual Genome's rules."
    )
    title = "VG150-like" if visual_genome else source.root.resolve().name
    return Source(splits, Origin("vg_raw", title), images, source.captions, ADVICE, published=visual_genome)


def _in_vocabulary(
    merged: dict[str, Merged], listed: Graphs, most: tuple[int | None, ...], options: ReaderOptions, visual_genome: bool
) -> Graphs:
    """Choose the classes, and label the images with them. This empties `merged`."""
    labels, predicates = most
    label_counts = Counter(name for image in merged.values() for names in image.names for name in names)
    predicate_counts = Counter(name for image in merged.values() for name in image.predicates)
    vg150, boxes = reference.VOCABULARY, sum(len(image.boxes) for image in merged.values())
    vocabulary = Vocabulary.of(
        vg150.labels if visual_genome and not labels else commonest(label_counts, labels),
        vg150.predicates[1:] if visual_genome and not predicates else commonest(predicate_counts, predicates),
    )
    ranks = {name: rank for rank, name in enumerate(sorted(vocabulary.labels, key=lambda n: -label_counts[n]))}
    graphs = (_labelled(merged.pop(each), vocabulary, ranks, options.stats, visual_genome) for each in listed.image_ids)
    rows = replace(Graphs.of(vocabulary, graphs), image_ids=listed.image_ids, files=listed.files, sizes=listed.sizes)
    if visual_genome and not labels and len(rows.boxes) < LEAST_NAMED * boxes:
        stop_unless_forced(
            f"{boxes - len(rows.boxes):,} of {boxes:,} boxes have names outside VG150's classes",
            "For data of your own, set data.visual_genome=false; or keep the commonest names with data.labels=N and "
            "data.predicates=N",
            options,
        )
    return rows


def _members(listed: list[ImageRecord], options: ReaderOptions, *, visual_genome: bool) -> dict[str, np.ndarray]:
    """For each split, a mask over the images: by the records' own `split`, or else by position."""
    known = SPLIT_NAMES | {str(code): name for name, code in SPLIT_CODES.items()}
    own = [str(record.get("split")).lower() for record in listed]
    if not visual_genome and any(record.get("split") is not None for record in listed):
        if unclear := sorted(set(own) - known.keys()):
            raise SgpError(f"image_data.json has the split {first_few(unclear)}: each must be train, val or test")
        return {name: np.array([known[split] == name for split in own]) for name in SPLIT_CODES}
    share = 1 if options.test and not visual_genome else reference.TRAIN_SHARE  # data.test is cut later
    in_train = np.arange(len(listed)) < int(share * len(listed))
    return {"train": in_train, "test": ~in_train}


def _aliases(name: str, places: Sequence[Path], remote: Remote | None, stats: PreprocessStats) -> dict[str, str]:
    """From the first of `places` that has the file. A download goes into the last."""
    path = next((place / name for place in places if (place / name).is_file()), places[-1] / name)
    try:
        fetch({name: remote} if remote else {}, path.parent)
    except SgpError as error:
        raise SgpError(f"{error}. data.download=false goes on without aliases") from error
    if not path.is_file():
        stats.notes.append(f"There is no {name}, so those aliases were not applied.")
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise SgpError(f"{path} is not UTF-8 text: {error}") from error
    if not text.strip():
        stats.notes.append(f"{path} is empty, so those aliases were not applied.")
    return parse_aliases(text.splitlines())


def _labelled(
    image: Merged, vocabulary: Vocabulary, ranks: Mapping[str, int], stats: PreprocessStats, visual_genome: bool
) -> SceneGraph:
    """Give each box the most frequent of its names, and drop what the vocabulary cannot say."""
    best = (min((name for name in names if name in ranks), key=ranks.__getitem__, default="") for names in image.names)
    labels = np.array([vocabulary.label_index.get(name, UNKNOWN) for name in best], np.int64)
    kept = labels != UNKNOWN
    ends = np.append(np.where(kept, kept.cumsum() - 1, MISSING_BOX), MISSING_BOX)[image.ends]
    predicates = np.array([vocabulary.predicate_index.get(name, 0) for name in image.predicates], np.int64)
    attached = (ends != MISSING_BOX).all(1)
    named = attached & (predicates > 0)
    good = named & (ends[:, 0] != ends[:, 1]) if visual_genome else named
    stats.add("boxes with no name in the vocabulary (dropped)", count=len(kept) - kept.sum())
    stats.add("relations to a dropped box (dropped)", count=len(ends) - attached.sum())
    stats.add("relations whose predicate is not in the vocabulary (dropped)", count=attached.sum() - named.sum())
    stats.add("relations whose ends are one box after merging (dropped)", count=named.sum() - good.sum())
    return SceneGraph(vocabulary, image.boxes[kept], labels[kept], np.column_stack([ends, predicates])[good])
