import hashlib
from itertools import product

import numpy as np
import pytest

from sgp.apps.search import query
from sgp.apps.search.factual import read_captions
from sgp.apps.search.parser import SentenceParser
from sgp.apps.search.tags import Tag, align, mentions, tokenize
from tests.commands import sgp
from tests.data.server import serving

SYNONYMS = {"bicycle": "bike"}


def made_up_captions():
    rows = ["image_id,region_id,caption,scene_graph"]
    for who, (phrase, predicate), colour, what in product(
        ["guy", "girl", "dog", "person"],
        [("riding", "ride"), ("standing by", "next to"), ("holding", "hold")],
        ["red", "old", "big"],
        ["bicycle", "horse", "kite", "light"],
    ):
        relation = f"( {who} , {predicate} , {what} )"
        rows.append(f'1,1,a {who} {phrase} a {what},"{relation}"')
        rows.append(f'1,1,the {who} {phrase} a {colour} {what} .,"{relation} , ( {what} , is , {colour} )"')
        rows.append(f'1,1,the {what} of a {who},"( {who} , have , {what} )"')
    return "\n".join(rows).encode()


@pytest.fixture
def search(graphs, monkeypatch):
    """The command, with FACTUAL on a local server and an encoder that knows one synonym."""

    def encode(names, encoder, remedy):
        meanings = [SYNONYMS.get(name, name) for name in names]
        return np.eye(len(names))[[meanings.index(each) for each in meanings]], []

    def run(text, *options):
        source = [f"sentences.url={url}", f"sentences.checksum=sha256:{hashlib.sha256(content).hexdigest()}"]
        return sgp("search", f"graphs={graphs}", f"query={text}", f"sentences.cache={graphs}/cache", *source, *options)

    monkeypatch.setattr(query, "encode_names", encode)
    with serving() as server:
        url, run.server = server.url("train.csv", content := made_up_captions()), server
        yield run


def test_a_sentence_is_parsed_mapped_and_searched_after_one_download(search):
    out = search("a guy riding a red bicycle").out
    assert "Read as: person riding bike" in out and "2 of 4 graphs match" in out
    assert '"red" is ignored' in out and '"guy" is taken as "person"' in out
    assert "Read as: person next to traffic light" in search("a guy standing by a traffic light").out
    assert '"bicycle" is taken as "bike"' in out and len(search.server.requests) == 1


def test_a_word_like_no_name_matches_nothing(search):
    out = search("* ride horse").out
    assert 'no label in the graphs is like "horse"' in out and "0 of 4 graphs match" in out
    assert not search.server.requests


def test_a_wrong_download_is_dropped_and_the_query_read_as_a_pattern(search, graphs):
    search.server.files["train.csv"] += b"\n"
    outcome = search("a guy riding a bicycle")
    assert "checksum is wrong" in outcome.err and "2 of 4 graphs match" in outcome.out
    assert not (graphs / "cache/train.csv").exists()


def test_a_phrase_can_reverse_a_relation(tmp_path):
    (tmp_path / "train.csv").write_bytes(made_up_captions())
    SentenceParser.fit(read_captions(tmp_path / "train.csv")).save(tmp_path / "parser.npz")
    parser = SentenceParser.load(tmp_path / "parser.npz")
    assert parser.parse("The ear of a cat.").triples() == {("cat", "have", "ear")}
    assert parser.parse("?!").names == []


def test_tags_from_a_graph_give_back_its_structure():
    words = tokenize("Two men in dark red shirts riding a girl's horse and a mule")
    graph = [("men", "is", "2"), ("men", "wear", "shirts"), ("shirts", "is", "dark red"), ("girl", "have", "horse")]
    tags, spellings = align(words, frozenset([*graph, ("men", "ride", "horse"), ("men", "ride", "mule")]))
    assert tags[6] == Tag.FAR_PREDICATE and spellings["two"] == "2"
    assert [(each.name, each.attributes, each.links) for each in mentions(words, tags)] == [
        ("men", ["two"], []),
        ("shirts", ["dark red"], [(0, "in")]),
        ("girl", [], []),
        ("horse", [], [(0, "riding"), (2, "'s")]),
        ("mule", [], [(0, "riding")]),
    ]


def test_any_tags_can_be_read():
    for tags in product(Tag, repeat=4):
        found = mentions(["cat", "'s", "and", "dog"], tags)
        assert all(head < index for index, each in enumerate(found) for head, _ in each.links)


def test_a_part_of_factual_teaches_most_of_its_dev_split(samples):
    parser = SentenceParser.fit(read_captions(samples / "factual/train.csv")[:3000])
    dev = read_captions(samples / "factual/dev.csv")[:300]
    assert np.mean([parser.parse(each.text).triples() == each.triples for each in dev]) > 0.5
