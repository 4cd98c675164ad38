"""GloVe word vectors (Pennington, Socher and Manning, 2014): learned from captions, or read from a text file.

V is the number of words and W the width of a vector.
"""

import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice, repeat, takewhile
from pathlib import Path

import numpy as np

from sgp.errors import SgpError
from sgp.graph import Floats
from sgp.progress import tqdm

WIDTH = 300
MAX_WORDS = 5_000  # the counts are a dense [V, V] matrix, so that a step of learning is three matrix products
MIN_COUNT = 3
WINDOW = 10
FULL_WEIGHT_COUNT = 100  # the paper's x_max
WEIGHT_POWER = 0.75
STEPS = 100
LEARNING_RATE = 0.1
CAPTIONS_PER_BLOCK = 50_000

_SEPARATORS = str.maketrans(dict.fromkeys(string.punctuation, " "))
_CAPTION_END = "|"  # punctuation, so never a word


def split_words(text: str) -> list[str]:
    """The words of a name or a caption, in lower case and without punctuation."""
    return _plain(text).split()


def learn(captions: Callable[[], Iterable[str]], wanted: Collection[str]) -> dict[str, Floats]:
    """Vectors for the `wanted` words that some caption has beside another word. The captions are read twice."""
    words = choose_words(captions(), wanted)
    counts = count_pairs(captions(), words)
    vectors = factorise(counts)
    vectors = (vectors[0] + vectors[1])[:, :WIDTH]
    return {word: vectors[index] for index, word in enumerate(words) if word in wanted and counts[index].any()}


def choose_words(captions: Iterable[str], wanted: Collection[str], limit: int = MAX_WORDS) -> list[str]:
    """The `wanted` words that occur at all, and then the most frequent others, up to `limit` words."""
    counts: Counter[str] = Counter()
    for block in _blocks(captions, "counting words"):
        counts.update(block)
    del counts[_CAPTION_END]
    kept = sorted(word for word in wanted if word in counts)
    others = [word for word, count in counts.most_common() if count >= MIN_COUNT and word not in wanted]
    return kept + others[: max(limit - len(kept), 0)]


def count_pairs(captions: Iterable[str], words: Sequence[str]) -> Floats:
    """[V, V] co-occurrence: two words that stand d <= WINDOW apart in one caption add 1 / d, in both directions."""
    other, end = -1, -2
    index = {word: number for number, word in enumerate(words)} | {_CAPTION_END: end}
    counts = np.zeros((len(words), len(words)))  # double precision: a single stops growing at 17 million
    for block in _blocks(captions, "counting word pairs"):
        ids = np.fromiter(map(index.get, block, repeat(other)), np.int64, len(block))
        caption, known = np.cumsum(ids == end), ids >= 0
        for distance in range(1, WINDOW + 1):
            left, right = slice(None, -distance), slice(distance, None)
            pairs = (caption[left] == caption[right]) & known[left] & known[right]
            np.add.at(counts.reshape(-1), ids[left][pairs] * len(words) + ids[right][pairs], 1 / distance)
    return np.add(counts, counts.T, dtype=np.float32)


def factorise(counts: Floats) -> Floats:
    """Minimise the sum over X_ij > 0 of f(X_ij) (w_i . c_j + b_i + b'_j - log X_ij)^2, by full-batch AdaGrad.

    Returns [2, V, W + 2], the rows (w, b, 1) and (c, 1, b'), whose products are the fitted log counts.
    """
    weights = np.minimum(counts / FULL_WEIGHT_COUNT, 1) ** WEIGHT_POWER
    targets = np.log(counts, out=np.zeros_like(counts), where=counts > 0)
    factors = (np.random.default_rng(0).random((2, len(counts), WIDTH + 2), np.float32) - 0.5) / WIDTH
    factors[0, :, -1] = factors[1, :, -2] = 1
    squares = np.ones_like(factors)  # from 1, as in the authors' code: a rarely seen word takes small steps
    errors = np.empty_like(counts)
    for _ in tqdm(range(STEPS), "learning word vectors", leave=False):
        np.matmul(factors[0], factors[1].T, out=errors)
        errors -= targets
        errors *= weights
        gradient = np.stack([errors @ factors[1], errors.T @ factors[0]])
        gradient[0, :, -1] = gradient[1, :, -2] = 0
        squares += gradient**2
        factors -= LEARNING_RATE * gradient / np.sqrt(squares)
    return factors


def read(path: Path, wanted: Collection[str]) -> dict[str, Floats]:
    """The vectors that a GloVe text file has for the `wanted` words. Lower case wins over other spellings."""
    vectors: dict[str, Floats] = {}
    width = 0
    for number, line in _lines(path):
        if not width:
            fields = line.split()
            if len(fields) == 2 and all(field.isdecimal() for field in fields):
                continue  # word2vec's header: the count of words and the width
            width = len(list(takewhile(_is_number, reversed(fields[1:]))))
            if not width:
                raise SgpError(f"{path}, line {number}: expected a word and then its numbers, between spaces")
        spelling = line.split(maxsplit=1)[0]
        word = _folded(spelling)
        if word not in wanted or (word in vectors and spelling != word):
            continue
        values = line.split()[1:]
        if len(values) > width and not _is_number(values[-width - 1]):
            continue  # a longer token that only starts with this word, such as "at name@domain.com"
        if len(values) != width or not all(map(_is_number, values)):
            raise SgpError(f"{path}, line {number}: expected {width} finite numbers after {spelling!r}")
        vectors[word] = np.array(values, np.float32)
    return vectors


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = tqdm(file, f"reading {path.name}", unit=" words", unit_scale=True, leave=False)
            yield from ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    except UnicodeDecodeError as error:
        raise SgpError(f"{path} is not UTF-8 text; if it is an archive, name the text file inside it") from error


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < 1e18  # its square is finite in single precision
    except ValueError:
        return False


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _plain(text: str) -> str:
    return _folded(text).translate(_SEPARATORS)


def _blocks(captions: Iterable[str], activity: str) -> Iterator[list[str]]:
    """The words of many one-line captions at a time, with `_CAPTION_END` between captions."""
    lines = iter(tqdm(captions, activity, unit=" captions", unit_scale=True, leave=False))
    while block := list(islice(lines, CAPTIONS_PER_BLOCK)):
        yield _plain("\n".join(block)).replace("\n", f" {_CAPTION_END} ").split()
