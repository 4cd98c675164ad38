"""A query as a small graph, and reading one from text such as `person ride bike, person wear *`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations

from sgp.data.text.glove import split_words

WILDCARD = "*"
SKIPPED = {"a", "an", "the", "is", "are"}
IRREGULAR = {"has": "have", "men": "man", "women": "woman", "people": "person", "children": "child", "feet": "foot"}


@dataclass(frozen=True)
class Term:
    """A label or a predicate, as the query words it."""

    text: str
    names: tuple[str, ...] | None  # those of the graphs' names that it stands for; None is any

    @property
    def unknown(self) -> bool:
        return self.names == ()

    def __str__(self) -> str:
        return "|".join(self.names) if self.names else self.text


@dataclass(frozen=True)
class Pattern:
    """A match gives each of the entities a box of its own."""

    entities: list[Term]
    relations: list[tuple[int, Term, int]]  # subject, predicate, object

    @property
    def terms(self) -> list[Term]:
        return [*self.entities, *(predicate for _, predicate, _ in self.relations)]

    @property
    def lone_entities(self) -> list[int]:
        related = {entity for subject, _, object_ in self.relations for entity in (subject, object_)}
        return [entity for entity in range(len(self.entities)) if entity not in related]

    def __str__(self) -> str:
        """In the syntax of a query: entities are numbered where their names alone would mislead."""
        names, seen = [str(entity) for entity in self.entities], Counter[str]()
        uses = Counter(entity for subject, _, object_ in self.relations for entity in (subject, object_))
        for entity, name in enumerate(list(names)):
            if uses[entity] > 1 if name == WILDCARD else names.count(name) + seen[name] > 1:
                seen[name] += 1
                names[entity] = f"{name}#{seen[name]}"
        triples = [f"{names[s]} {predicate} {names[o]}" for s, predicate, o in self.relations]
        return ", ".join([*triples, *(names[entity] for entity in self.lone_entities)])


class Names:
    """The graphs' labels, or their predicates, looked up without regard to case, articles or inflection."""

    def __init__(self, names: Iterable[str], stem: Callable[[str], str], *, exact_first: bool) -> None:
        self.names, self._stem, self._exact_first = [name for name in names if name], stem, exact_first
        self._by_key = defaultdict(list)
        for name in self.names:
            self._by_key[self._key(name)].append(name)

    def term(self, text: str) -> Term:
        if text == WILDCARD:
            return Term(text, None)
        similar = self._by_key.get(self._key(text), [])
        exact = [name for name in similar if _folded(name) == _folded(text)]
        return Term(text, tuple(exact if exact and self._exact_first else similar))

    def _key(self, text: str) -> str:
        words = (self._stem(IRREGULAR.get(word, word)) for word in split_words(text) if word not in SKIPPED)
        return " ".join(words) or _folded(text)


def label_names(names: Iterable[str]) -> Names:
    """A plural finds the singular, but "glasses" does not find "glass" where both are labels."""
    return Names(names, lambda word: re.sub(r"(?<=[sxh])es$|(?<=\w\w[^su])s$", "", word), exact_first=True)


def predicate_names(names: Iterable[str]) -> Names:
    """Any form of a verb finds the others: "wear" finds both "wears" and "wearing"."""

    def stem(word: str) -> str:
        return re.sub(r"(\w)\1$", r"\1", re.sub(r"(?<=\w\w)(ing|ed|es|e|s)$", "", word))

    return Names(names, stem, exact_first=False)


def read_pattern(query: str, labels: Names, predicates: Names) -> Pattern:
    """Clauses between commas, each a label or a triple.

    A name is the same entity wherever it recurs, except at both ends of one triple. `person#2` is another person, and
    each `*` without a number is another entity.
    """
    entities: list[Term] = []
    keys: list[object] = []

    def entity(text: str, other_than: int | None = None) -> int:
        name, number = _numbered(text)
        if labels.term(name).unknown:
            name = " ".join(word for word in name.split() if word.lower() not in SKIPPED) or name
        term = labels.term(name)
        key = object() if text == WILDCARD else (term.names or name, number or "1")
        if key in keys and keys.index(key) == other_than:
            key = (term.names or name, "2" if number in ("", "1") else "1")
        if key not in keys:
            keys.append(key)
            entities.append(term)
        return keys.index(key)

    relations = []
    for words in filter(None, map(str.split, query.split(","))):
        if triple := _split(words, labels, predicates):
            subject = entity(triple[0])
            relations.append((subject, predicates.term(triple[1]), entity(triple[2], other_than=subject)))
        else:
            entity(" ".join(words))
    return Pattern(entities, relations)


def _split(words: list[str], labels: Names, predicates: Names) -> tuple[str, str, str] | None:
    """The cut into subject, predicate and object that uses most known names; None if the words are one name."""

    def known(text: str) -> bool:
        return not labels.term(_numbered(text)[0]).unknown

    def fit(cut: tuple[str, str, str]) -> tuple[int, int]:
        is_predicate = not predicates.term(cut[1]).unknown
        return 2 * is_predicate + known(cut[0]) + known(cut[2]), len(cut[1]) * is_predicate

    if WILDCARD not in words and known(" ".join(words)):
        return None
    cuts = [
        (" ".join(words[:i]), " ".join(words[i:j]), " ".join(words[j:]))
        for i, j in combinations(range(1, len(words)), 2)
    ]
    cuts = [cut for cut in cuts if all(part == WILDCARD or WILDCARD not in part.split() for part in cut)]
    cuts = [cut for cut in cuts if fit(cut)[0] == 4 or not any(set(part.lower().split()) <= SKIPPED for part in cut)]
    return max(cuts, key=fit, default=None)


def _numbered(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+)#(\d+)", text)
    return (match[1], match[2]) if match else (text, "")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).lower().split())
