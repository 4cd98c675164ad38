"""A vector for the name of every label and predicate: the linguistic features of GPI."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sgp.data import cache
from sgp.data.store import Store
from sgp.data.text import glove
from sgp.data.text.encoder import encode_names
from sgp.errors import SgpError, first_few
from sgp.graph import Floats
from sgp.identity import identity

CACHE_VERSION = 1  # raise it when the same source starts to give other vectors

log = logging.getLogger(__name__)

Found = tuple[Floats, list[str]]  # a row for each name, and the words that had no vector


@dataclass(frozen=True)
class WordSettings:
    file: Path | None = None  # a GloVe text file
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"  # a hub id or a folder; for a store without captions


@dataclass(frozen=True, eq=False)
class WordVectors:
    """Rows have length 1. They are zeros for "no relation", and for a name none of whose words has a vector."""

    labels: Floats  # [C, W]
    predicates: Floats  # [R, W]
    source: str


def word_vectors(store: Store, settings: WordSettings) -> WordVectors:
    """From the file if one is named, else learned from the store's captions, else from the text encoder."""
    labels = store.vocabulary.labels
    names = [*labels, *store.vocabulary.predicates[1:]]
    key: object
    if settings.file is not None:
        if not settings.file.is_file():
            raise SgpError(f"there is no file of word vectors at {settings.file}")
        source, key = f"GloVe file {settings.file.name}", settings.file
        find = partial(_from_file, names, settings.file)
    elif store.has_captions:
        source, key = "GloVe learned from the training captions", None
        find = partial(_from_captions, names, store)
    else:
        source, key = f"text encoder {settings.encoder}", Path(settings.encoder)
        find = partial(encode_names, names, settings.encoder, remedy="a GloVe file can replace it")

    log.info("word vectors: %s", source)
    rows, missing = _cached(store.cache / f"words-{identity(CACHE_VERSION, store.fingerprint, source, key)}.npz", find)
    if missing:
        log.warning("no word vector for %d of the words in class names: %s", len(missing), first_few(missing, 20))
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)).astype(np.float32)
    return WordVectors(rows[: len(labels)], np.insert(rows[len(labels) :], 0, 0, axis=0), source)


def _cached(path: Path, find: Callable[[], Found]) -> Found:
    if arrays := cache.read_arrays(path):
        return arrays["rows"], arrays["missing"].tolist()
    rows, missing = find()
    cache.write_arrays(path, {"rows": rows, "missing": np.array(missing, str)})
    return rows, missing


def _from_file(names: Sequence[str], path: Path) -> Found:
    vectors = glove.read(path, _words(names))
    if not vectors:
        raise SgpError(f"{path} has a vector for none of the class names: {first_few(names)}")
    return _means(names, vectors, width=len(next(iter(vectors.values()))))


def _from_captions(names: Sequence[str], store: Store) -> Found:
    return _means(names, glove.learn(store.captions, _words(names)), glove.WIDTH)


def _words(names: Sequence[str]) -> set[str]:
    return {word for name in names for word in glove.split_words(name)}


def _means(names: Sequence[str], vectors: Mapping[str, Floats], width: int) -> Found:
    rows, missing = np.zeros((len(names), width), np.float32), set[str]()
    for row, name in zip(rows, names, strict=True):
        words = glove.split_words(name) or [name]
        missing.update(word for word in words if word not in vectors)
        if known := [vectors[word] for word in words if word in vectors]:
            row[:] = np.mean(known, axis=0)
    return rows, sorted(missing)
