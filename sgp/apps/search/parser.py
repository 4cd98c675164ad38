"""Reading a sentence as triples: a linear-chain CRF tags its words, and counted tables name what the tags mark."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from sgp.apps.search.chain_crf import ChainCRF
from sgp.apps.search.factual import ATTRIBUTE, Caption, Triple
from sgp.apps.search.tags import REFLEXIVE, align, features, mentions, tokenize
from sgp.files import atomic
from sgp.graph import Ints
from sgp.progress import tqdm

MIN_COUNT = 2  # of a feature; the rarer ones share index 0, which so learns what an unknown word does
MIN_CONTEXT_COUNT = 3  # before a phrase's reading beside one name overrules its usual reading
REVERSED = "<"  # marks a predicate that points from the later name to the earlier


@dataclass(frozen=True)
class Parse:
    names: list[str]  # an entity each
    relations: list[tuple[int, str, int]]  # subject, predicate, object
    attributes: list[tuple[int, str]]

    def triples(self) -> frozenset[Triple]:
        """In FACTUAL's form."""
        triples = {(self.names[s], predicate, self.names[o]) for s, predicate, o in self.relations}
        triples |= {(self.names[entity], ATTRIBUTE, attribute) for entity, attribute in self.attributes}
        return frozenset(triples or {(name, "", "") for name in self.names})


@dataclass(frozen=True, eq=False)
class SentenceParser:
    crf: ChainCRF
    feature_index: dict[str, int]
    spellings: dict[str, str]  # "two" is written "2"
    predicates: dict[str, str]  # by the keys of `_contexts`: "sitting on" is "sit on", and "of" is "have", reversed

    @classmethod
    def fit(cls, captions: Sequence[Caption], *, transitions: bool = True) -> Self:
        sentences, all_tags = [], []
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        predicates: dict[str, Counter[str]] = defaultdict(Counter)
        for caption in tqdm(captions, "aligning captions", leave=False):
            if not (words := tokenize(caption.text)):
                continue
            tags, spelled = align(words, caption.triples)
            if not {subject for subject, _, _ in caption.triples} <= set(spelled.values()):
                continue  # the graph renames a word, as "guy" to "person", and the tagger would learn to skip it
            sentences.append(features(words))
            all_tags.append(np.array(tags))
            for text, term in spelled.items():
                spellings[text][term] += 1
            found = mentions(words, tags)
            for mention in found:
                for head, phrase in mention.links:
                    first, second = (spelled.get(each.name, "") for each in (found[head], mention))
                    readings = [p for s, p, o in caption.triples if (s, o) == (first, second)]
                    readings = readings or [REVERSED + p for s, p, o in caption.triples if (o, s) == (first, second)]
                    for key in _contexts(first, phrase, second):
                        predicates[key].update(sorted(readings))

        counts = Counter(feature for sentence in sentences for word in sentence for feature in word)
        index = {name: i for i, name in enumerate((name for name, n in counts.items() if n >= MIN_COUNT), 1)}
        crf = ChainCRF.fit([_indices(each, index) for each in sentences], all_tags, transitions=transitions)
        predicates = {k: n for k, n in predicates.items() if n.total() >= (MIN_CONTEXT_COUNT if "|" in k else 1)}
        return cls(crf, index, _commonest(spellings), _commonest(predicates))

    def parse(self, sentence: str) -> Parse:
        words = tokenize(sentence)
        found = mentions(words, self.crf.tag(_indices(features(words), self.feature_index))) if words else []
        names = [found[0].name if each.name in REFLEXIVE else each.name for each in found]
        names = [self.spellings.get(name, name) for name in names]
        relations = []
        for entity, mention in enumerate(found):
            for head, phrase in mention.links:
                predicate = self._predicate(names[head], phrase, names[entity])
                subject, object_ = (entity, head) if predicate.startswith(REVERSED) else (head, entity)
                relations.append((subject, predicate.removeprefix(REVERSED), object_))
        attributes = [(i, self.spellings.get(text, text)) for i, each in enumerate(found) for text in each.attributes]
        return Parse(names, relations, attributes)

    def _predicate(self, first: str, phrase: str, second: str) -> str:
        for key in _contexts(first, phrase, second):
            if key in self.predicates:
                return self.predicates[key]
        verb, _, rest = phrase.partition(" ")  # a phrase that training never saw
        return f"{self._verb(verb)} {rest}".strip() if verb.endswith(("ing", "ed", "s")) else phrase

    def _verb(self, word: str) -> str:
        """Its base form, as the table has it for some phrase that starts with the word."""
        readings = (value for key, value in self.predicates.items() if key.partition(" ")[0] == word)
        return next((reading.split()[0] for reading in readings if reading[:2] == word[:2]), word)

    def save(self, path: Path) -> None:
        tables = np.frombuffer(msgspec.json.encode([self.feature_index, self.spellings, self.predicates]), np.uint8)
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, weights=self.crf.weights, transitions=self.crf.transitions, tables=tables)

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file, np.load(file) as arrays:
            crf = ChainCRF(arrays["weights"], arrays["transitions"])
            return cls(crf, *msgspec.json.decode(arrays["tables"].tobytes()))


def _contexts(first: str, phrase: str, second: str) -> list[str]:
    """Keys for a phrase between two names, the most specific first."""
    return [f"{first}|{phrase}|{second}", f"|{phrase}|{second}", f"{first}|{phrase}|", phrase]


def _indices(sentence: list[list[str]], index: dict[str, int]) -> Ints:
    return np.array([[index.get(feature, 0) for feature in word] for word in sentence], np.int32)


def _commonest(counts: dict[str, Counter[str]]) -> dict[str, str]:
    return {key: counter.most_common(1)[0][0] for key, counter in counts.items()}
