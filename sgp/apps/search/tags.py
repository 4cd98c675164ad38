"""The tags of a sentence's words: how they are derived from a caption's graph, and read back as a structure.

    a      man      in         a      red        shirt   riding         a      horse
    OTHER  SUBJECT  PREDICATE  OTHER  ATTRIBUTE  OBJECT  FAR_PREDICATE  OTHER  OBJECT

Subject and object are places in the sentence. In "the ear of a cat" the subject is "ear", and it is the parser's
table of phrases that turns the link into (cat, have, ear).
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from sgp.apps.search.factual import ATTRIBUTE, Triple

ARTICLES = {"a", "an", "the"}
FILLERS = ARTICLES | {"is", "are", "that", "which", "who", "his", "her", "its", "their", "some", "this", "."}
CONJUNCTIONS = {"and", ",", ", and", "&"}
NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
POSSESSIVE = "'s"
REFLEXIVE = ("each other", "one another", "eachother")


class Tag(IntEnum):
    OTHER = 0
    SUBJECT = 1  # the first word of a name that no predicate leads to
    OBJECT = 2  # the first word of a name that one does
    NAME = 3  # a further word of a name
    PREDICATE = 4  # links the name before it to the next
    FAR_PREDICATE = 5  # links the last subject to the next name
    ATTRIBUTE = 6  # of the next name
    LATE_ATTRIBUTE = 7  # of the last subject, as in "the sky is blue"
    MORE_ATTRIBUTE = 8  # a further word of an attribute


@dataclass
class Mention:
    """A name in a sentence. Each of its `links` is the index of an earlier mention, and the phrase between them."""

    name: str
    attributes: list[str] = field(default_factory=list)
    links: list[tuple[int, str]] = field(default_factory=list)


def tokenize(text: str) -> list[str]:
    return re.findall(r"'s\b|\w+(?:-\w+)*|[,&]", unicodedata.normalize("NFC", text).lower().replace("\u2019", "'"))


def features(words: Sequence[str]) -> list[list[str]]:
    """For each word, the words and endings in a window around it."""
    padded, rows = ["<", "<", *words, ">", ">"], []
    link = ""  # the latest word before the neighbour that looks like a predicate
    for a, b, word, c, d in zip(*(padded[offset:] for offset in range(5)), strict=False):
        link = a[-4:] if a in ("of", "with", "in", "on", "'s") or a.endswith("ing") else link
        singles = [f"-2 {a}", f"-1 {b}", f"0 {word}", f"+1 {c}", f"+2 {d}"]
        pairs = [f"-2 {a} {b}", f"-1 {b} {word}", f"0 {word} {c}", f"+1 {c} {d}", f"around {b} {c}"]
        endings = [f"-1 ~{b[-3:]}", f"0 ~{word[-3:]}", f"+1 ~{c[-3:]}", f"last {word[-1]}", f"last two {word[-2:]}"]
        rows.append([*singles, *pairs, *endings, f"after {link} {word}", f"after {link} ~{word[-3:]}"])
    return rows


def align(words: Sequence[str], triples: frozenset[Triple]) -> tuple[list[Tag], dict[str, str]]:
    """Tags for a caption whose graph is known, and the graph's spelling of each name and attribute that was found."""
    tags, spellings = [Tag.OTHER] * len(words), {}

    def find(term: str, first: Tag, further: Tag) -> list[tuple[int, int, str]]:
        for same in (_same_letters, _same_stem):
            spans = []
            for start in [t for t, word in enumerate(words) if word[0] == term[:1] or word in NUMBERS]:
                for end in range(start + 1, min(start + 4, len(words)) + 1):
                    if not any(tags[start:end]) and same(words[start:end], term):
                        tags[start:end] = [first] + [further] * (end - start - 1)
                        spellings[" ".join(words[start:end])] = term
                        spans.append((start, end, term))
            if spans:
                break
        return spans

    relations = {(s, o) for s, p, o in triples if p and p != ATTRIBUTE}
    attributes = {(s, o) for s, p, o in triples if p == ATTRIBUTE}
    names = {s for s, _, _ in triples} | {o for _, o in relations}
    spans = sorted(span for name in _longest_first(names) for span in find(name, Tag.SUBJECT, Tag.NAME))
    if spans:
        spans = sorted(
            spans + [(a, b, spans[0][2]) for each in REFLEXIVE for a, b, _ in find(each, Tag.SUBJECT, Tag.NAME)]
        )
    for attribute in _longest_first({attribute for _, attribute in attributes}):
        for start, _, _ in find(attribute, Tag.ATTRIBUTE, Tag.MORE_ATTRIBUTE):
            following = next((name for begin, _, name in spans if begin > start), None)
            if (following, attribute) not in attributes:
                tags[start] = Tag.LATE_ATTRIBUTE

    for index in range(1, len(spans)):
        start, end, name = spans[index]
        if list(words[end : end + 1]) == [POSSESSIVE] and spans[index + 1 :]:
            name = spans[index + 1][2]  # in "a knife in a man's hand", "in" leads to the hand
        linked = [(other, name) in relations or (name, other) in relations for _, _, other in spans[:index]]
        if any(linked):
            tags[start] = Tag.OBJECT
            for t in range(spans[index - 1][1], start):
                if not tags[t] and words[t] not in FILLERS:
                    tags[t] = Tag.PREDICATE if linked[-1] else Tag.FAR_PREDICATE
    return tags, spellings


def _longest_first(terms: set[str]) -> list[str]:
    return sorted(terms, key=lambda term: (-len(term), term))


def _same_letters(words: Sequence[str], term: str) -> bool:
    """As "hot dog" is "hotdog", and "two" is "2"."""
    if words[0] in NUMBERS and len(words) == 1 and term == str(NUMBERS.index(words[0]) + 1):
        return True
    return "".join(words).replace("-", "") == term.replace(" ", "").replace("-", "")


def _same_stem(words: Sequence[str], term: str) -> bool:
    """As "mans" is "man", and "wooden" is "wood"."""
    text = " ".join(words)
    short, long = sorted((text, term), key=len)
    return (
        len(short) > 2
        and len(long) - len(short) <= 3
        and long.startswith(short)
        and long.count(" ") == short.count(" ")
    )


def mentions(words: Sequence[str], tags: Sequence[int]) -> list[Mention]:
    """Link neighbouring spans. Subjects that a conjunction joins share a link, and so do objects."""
    found: list[Mention] = []
    subjects: list[int] = []  # the last subject, with those that are joined to it
    phrase: list[str] = []
    attributes: list[str] = []  # waiting for their name
    last_attributes, far, joined = attributes, False, False
    for word, tag, previous in zip(words, tags, [Tag.OTHER, *tags], strict=False):
        if tag == Tag.NAME and previous in (Tag.SUBJECT, Tag.OBJECT, Tag.NAME):
            found[-1].name += f" {word}"
        elif tag in (Tag.SUBJECT, Tag.OBJECT, Tag.NAME):
            mention, text, before = Mention(word, attributes), " ".join(phrase), len(found) - 1
            if not found or not (phrase or tag == Tag.OBJECT):
                subjects = [*subjects, len(found)] if joined else [len(found)]
            elif text == POSSESSIVE:  # what is owned takes its owner's place
                mention.links, found[-1].links = [*found[-1].links, (before, text)], []
                subjects = [len(found) if subject == before else subject for subject in subjects]
            elif text in CONJUNCTIONS and found[-1].links:
                mention.links = [link for link in found[-1].links if link[1] != POSSESSIVE]
            else:
                mention.links = [(head, text) for head in (subjects if far or before in subjects else [before])]
            found.append(mention)
            phrase, attributes, far, joined = [], [], False, False
        elif tag in (Tag.PREDICATE, Tag.FAR_PREDICATE):
            phrase.append(word)
            far = tag == Tag.FAR_PREDICATE
        elif tag == Tag.MORE_ATTRIBUTE and last_attributes:
            last_attributes[-1] += f" {word}"
        elif tag == Tag.OTHER:
            joined |= word in CONJUNCTIONS and not attributes
        else:
            last_attributes = found[subjects[-1]].attributes if tag == Tag.LATE_ATTRIBUTE and found else attributes
            last_attributes.append(word)
    return found
