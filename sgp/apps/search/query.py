"""From the text of a query to a pattern over the names that the graphs use."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import numpy as np

from sgp.apps.search.index import GraphIndex
from sgp.apps.search.pattern import WILDCARD, Names, Pattern, Term, label_names, predicate_names, read_pattern
from sgp.data.text.encoder import encode_names
from sgp.errors import SgpError
from sgp.identity import identity
from sgp.settings import UserPath

if TYPE_CHECKING:
    from sgp.apps.search.parser import SentenceParser

log = logging.getLogger(__name__)

MAX_WORDS = 60
PARSER_VERSION = 2  # raise it when the same captions start to give another parser
PEOPLE = label_names(["man", "woman", "guy", "lady", "boy", "girl", "child", "kid", "someone"])
FACTUAL_BYTES = 3_700_000


@dataclass(frozen=True)
class SentenceSettings:
    """What a query needs only if it has words that the graphs do not."""

    cache: UserPath  # for FACTUAL's captions and the parser that is trained on them
    captions: UserPath | None  # a copy of FACTUAL's train.csv, in place of the download
    url: str
    checksum: str
    encoder: str
    min_similarity: float  # the cosine below which a word stands for none of the graphs' names


@dataclass(frozen=True)
class Reading:
    pattern: Pattern
    notes: list[str]  # on each word that was replaced, ignored or not found


def read_query(query: str, index: GraphIndex, settings: SentenceSettings) -> Reading:
    """As a pattern if it has a wildcard, a numbered entity or only the graphs' own names; otherwise as a sentence."""
    if len(query.split()) > MAX_WORDS:
        raise SgpError(f"the query is past the limit of {MAX_WORDS} words")
    labels, predicates = label_names(index.label_names), predicate_names(index.predicate_names)
    reading = _with_people(Reading(read_pattern(query, labels, predicates), []), labels)
    if not reading.pattern.entities:
        raise SgpError("the query names nothing: try 'query=person ride *'")
    is_sentence = WILDCARD not in query and "#" not in query and len(query.split()) > 1
    if is_sentence and labels.names and any(term.unknown for term in reading.pattern.terms):
        try:
            parser = load_parser(settings)
        except SgpError as error:
            log.warning("The query is read as a pattern, since there is no sentence parser: %s", error)
        else:
            reading = _with_people(_read_sentence(query, parser, labels, predicates) or reading, labels)
    return _with_nearest_names(reading, labels, predicates, settings)


def load_parser(settings: SentenceSettings) -> "SentenceParser":
    """From the cache. The first use downloads FACTUAL's training split, and trains on it."""
    from sgp.apps.search.factual import read_captions
    from sgp.apps.search.parser import SentenceParser
    from sgp.data.download import Remote, fetch  # these are slow to import, and a pattern needs none of them

    cache, captions = settings.cache, settings.captions
    if captions and not captions.is_file():
        raise SgpError(f"sentences.captions={captions} is not a file")
    source = captions or settings.checksum
    saved = cache / f"parser-{identity(PARSER_VERSION, source)}.npz"
    try:
        return SentenceParser.load(saved)
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):  # absent or damaged
        pass
    if not captions:
        fetch({"train.csv": Remote(urls=[settings.url], checksums=[settings.checksum], size=FACTUAL_BYTES)}, cache)
    log.info("Training the sentence parser, which is then kept in %s", cache)
    parser = SentenceParser.fit(read_captions(captions or cache / "train.csv"))
    parser.save(saved)
    return parser


def _read_sentence(query: str, parser: "SentenceParser", labels: Names, predicates: Names) -> Reading | None:
    parse, notes = parser.parse(query), []
    entities = [labels.term(name) for name in parse.names]
    for entity, attribute in parse.attributes:
        compound = labels.term(f"{attribute} {parse.names[entity]}")  # "traffic" is no attribute of a traffic light
        if compound.unknown:
            notes.append(f'"{attribute}" is ignored: the graphs have no attributes')
        else:
            entities[entity] = compound
    relations = [(subject, predicates.term(text), object_) for subject, text, object_ in parse.relations]
    return Reading(Pattern(entities, relations), notes) if entities else None


def _with_people(reading: Reading, labels: Names) -> Reading:
    """A word for a person that the graphs lack becomes "person". The vectors put "kid" nearer to "dog"."""
    entities, notes, person = list(reading.pattern.entities), list(reading.notes), labels.term("person")
    for entity, term in enumerate(entities):
        if term.unknown and not person.unknown and not PEOPLE.term(term.text).unknown:
            entities[entity] = person
            notes.append(f'"{term.text}" is taken as "{person}"')
    return Reading(replace(reading.pattern, entities=entities), notes)


def _with_nearest_names(reading: Reading, labels: Names, predicates: Names, settings: SentenceSettings) -> Reading:
    """Each unknown word becomes the name whose vector is nearest to its own, if that is near enough."""
    pattern, notes = reading.pattern, list(reading.notes)
    if not labels.names or not any(term.unknown for term in pattern.terms):
        return reading
    texts = sorted({*labels.names, *predicates.names, *(term.text for term in pattern.terms)})
    rows, _ = encode_names(texts, settings.encoder, remedy="a query in the graphs' own names needs none")
    vectors = dict(zip(texts, rows / np.linalg.norm(rows, axis=1, keepdims=True), strict=True))

    def nearest(term: Term, names: Names, kind: str) -> Term:
        if not term.unknown:
            return term
        similarity = {name: float(vectors[name] @ vectors[term.text]) for name in names.names}
        ranked = sorted(similarity, key=similarity.__getitem__, reverse=True)
        if ranked and similarity[ranked[0]] >= settings.min_similarity:
            notes.append(f'"{term.text}" is taken as "{ranked[0]}" (similarity {similarity[ranked[0]]:.2f})')
            return replace(names.term(ranked[0]), text=term.text)
        notes.append(f'no {kind} in the graphs is like "{term.text}"; the nearest are: {", ".join(ranked[:3])}')
        return term

    entities = [nearest(term, labels, "label") for term in pattern.entities]
    relations = [(s, nearest(term, predicates, "predicate"), o) for s, term, o in pattern.relations]
    return Reading(Pattern(entities, relations), list(dict.fromkeys(notes)))
