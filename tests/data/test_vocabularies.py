from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgp.data.store import Store
from sgp.data.vocabularies import in_vocabulary, translate
from sgp.errors import SgpError
from sgp.graph import Vocabulary


@pytest.fixture(scope="module")
def store(shapes):
    return Store.open(shapes)


@settings(max_examples=15)
@given(seed=st.integers(0, 1000))
def test_translating_keeps_exactly_what_the_vocabulary_can_name(store, seed):
    random, own = np.random.default_rng(seed), store.vocabulary
    labels, predicates = (
        random.permutation([*names, "new"])[: random.integers(len(names) + 2)].tolist()
        for names in (own.labels, own.predicates[1:])
    )
    for before, after in zip(
        store.split("val"), translate(store.split("val"), Vocabulary.of(labels, predicates)), strict=True
    ):
        kept = [own.labels[label] in labels for label in before.labels]
        rows = [s in labels and o in labels and p in predicates for s, p, o in before.triples()]
        assert after.boxes.tolist() == before.boxes[kept].tolist()
        assert after.triples() == [triple for triple, keep in zip(before.triples(), rows, strict=True) if keep]
        assert after.boxes[after.relations[:, :2]].tolist() == before.boxes[before.relations[rows, :2]].tolist()


def test_a_store_in_a_larger_vocabulary_has_the_same_triples_and_another_fingerprint(store):
    own = store.vocabulary
    assert in_vocabulary(store, own, "test") is store
    seen = in_vocabulary(store, Vocabulary.of(["new", *own.labels[::-1]], ["new", *own.predicates[:0:-1]]), "test")
    assert [graph.triples() for graph in seen.split("test")] == [graph.triples() for graph in store.split("test")]
    assert seen.fingerprint != store.fingerprint
    assert seen.listed_predicates == (2, 3, 4, 5, 6, 7)


def test_classes_that_the_run_lacks_are_listed_together_or_dropped(store):
    store = replace(store, origin=replace(store.origin, comparable=True))
    smaller = Vocabulary.of(store.vocabulary.labels[2:], store.vocabulary.predicates[2:])
    with pytest.raises(SgpError, match=r"2 unknown labels: .*unknown predicate 'above'.*input\.drop_unknown=true"):
        in_vocabulary(store, smaller, "train")
    seen = in_vocabulary(store, smaller, "train", drop_unknown=True)
    assert len(seen.split("train").boxes) == np.count_nonzero(store.split("train").labels >= 2)
    assert not seen.origin.comparable
