import logging

import numpy as np
import pytest
import torch

from sgp.data.store import Origin, Store, write_store
from sgp.data.text import glove
from sgp.data.text.word_vectors import WordSettings, word_vectors
from sgp.errors import SgpError
from sgp.graph import Graphs, SceneGraph, Vocabulary

pytestmark = pytest.mark.quick
THEMES = [
    (["cat", "dog", "horse"], ["furry", "sleeping", "hungry", "tame"]),
    (["bus", "car", "truck"], ["parked", "rusty", "fast", "dented"]),
    (["pear", "plum", "apple"], ["ripe", "sweet", "sliced", "fresh"]),
]
VECTORS = "man 3 0 4\ncafé 0 2 0\nsitting 1 0 0\nat 0 1 0\n"


def make_store(folder, labels=("man", "café"), predicates=("sitting at",), captions=()):
    vocabulary = Vocabulary.of(labels, predicates)
    graph = SceneGraph(vocabulary, np.array([[0.0, 0, 1, 1]]), np.array([0]), np.empty((0, 3), int), image_id="1")
    splits = {"train": Graphs.of(vocabulary, [graph])}
    write_store(folder / "store.h5", vocabulary, splits, Origin("test", "Test"), captions=captions)
    return Store.open(folder / "store.h5")


def themed_captions(count=3000):
    """No two nouns ever share a caption, so only their contexts can bring them together."""
    rng = np.random.default_rng(0)
    captions = []
    for theme in rng.integers(len(THEMES), size=count):
        own, other = THEMES[theme], THEMES[rng.integers(len(THEMES))]
        captions.append(f"A {rng.choice(other[1])}, {rng.choice(own[1])} {rng.choice(own[0])} on grass.")
    return captions


def from_file(folder, content, **names):
    path = folder / "vectors.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return word_vectors(make_store(folder, **names), WordSettings(file=path))


def test_pair_counts_equal_the_plain_statement(monkeypatch):
    monkeypatch.setattr(glove, "CAPTIONS_PER_BLOCK", 7)
    rng, words = np.random.default_rng(0), list("abcd")
    captions = [" ".join(rng.choice([*words, "rare"], rng.integers(15))) for _ in range(50)]
    expected = np.zeros((4, 4))
    for caption in captions:
        for i, first in enumerate(caption.split()):
            for j, second in enumerate(caption.split()):
                if 0 < abs(i - j) <= glove.WINDOW and "rare" not in (first, second):
                    expected[words.index(first), words.index(second)] += 1 / abs(i - j)
    np.testing.assert_allclose(glove.count_pairs(captions, words), expected, rtol=1e-6)


def test_the_capped_vocabulary_keeps_the_class_names():
    captions = ["the red sky"] * 5 + ["The sky."] * 2 + ["the yak"]
    assert glove.choose_words(captions, {"yak", "absent"}, limit=3) == ["yak", "the", "sky"]


def test_products_of_the_vectors_fit_the_log_counts():
    captions = themed_captions()
    counts = glove.count_pairs(captions, glove.choose_words(captions, ()))
    words, contexts = glove.factorise(counts)
    fitted = words[:, :-2] @ contexts[:, :-2].T + words[:, -2, None] + contexts[:, -1]
    seen = counts > 0
    weights, targets = np.minimum(counts[seen] / 100, 1) ** 0.75, np.log(counts[seen])
    assert np.average((fitted[seen] - targets) ** 2, weights=weights) < 0.02 * targets.var()


def test_words_with_like_contexts_get_like_vectors(tmp_path):
    labels = [noun for nouns, _ in THEMES for noun in nouns]
    vectors = word_vectors(make_store(tmp_path, labels, ["on"], themed_captions()), WordSettings())
    assert (vectors.labels.shape, vectors.predicates.shape) == ((9, 300), (2, 300))
    assert vectors.labels.dtype == vectors.predicates.dtype == np.float32
    similarity, theme = vectors.labels @ vectors.labels.T, np.arange(9) // 3
    same = theme[:, None] == theme
    assert similarity[same].min() > similarity[~same].max() + 0.2


def test_learning_is_repeatable_and_leaves_the_global_generators_alone(tmp_path):
    results = []
    for seed in (1, 2):
        np.random.seed(seed)
        store = make_store(tmp_path / str(seed), ["cat"], ["on"], themed_captions(100))
        results.append(word_vectors(store, WordSettings()).labels)
        assert np.random.rand() == np.random.RandomState(seed).rand()
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("captions", [["man on grass"] * 5, ["..."]])
def test_a_word_without_a_vector_is_reported_even_from_the_cache(tmp_path, caplog, captions):
    store = make_store(tmp_path, ["man", "yak"], ["on"], captions)
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "sgp"):
            assert not word_vectors(store, WordSettings()).labels[1].any()
        assert "yak" in caplog.text


def test_the_cache_is_used_until_the_captions_change_or_it_is_damaged(tmp_path, monkeypatch):
    learned, learn = [], glove.learn
    monkeypatch.setattr(glove, "learn", lambda *arguments: learned.append(1) or learn(*arguments))
    store = make_store(tmp_path, captions=["man sitting at café"])
    first = word_vectors(store, WordSettings())
    np.testing.assert_array_equal(word_vectors(store, WordSettings()).labels, first.labels)
    assert len(learned) == 1
    (cached,) = store.cache.iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    np.testing.assert_array_equal(word_vectors(store, WordSettings()).labels, first.labels)
    changed = word_vectors(make_store(tmp_path, captions=["café man sitting"]), WordSettings())
    assert len(learned) == 3
    assert not np.array_equal(changed.labels, first.labels)


@pytest.mark.parametrize(
    "content",
    [
        VECTORS,
        "4 3\n" + VECTORS,
        "\ufeff" + VECTORS.replace("\n", " \r\n\r\n"),
        VECTORS.replace(" ", "\t").replace("é", "e\u0301").rstrip(),
        ". . . 1 1 1\nat name@domain.com 9 9 9\n" + VECTORS + "at home 9 9 9\n",
        "1984 1 1 1\nMan 9 9 9\n" + VECTORS.replace("café", "Café") + "MAN 9 9 9\n",
    ],
    ids=["clean", "header", "windows", "tabs", "spaces in tokens", "cased"],
)
def test_a_file_gives_unit_means_of_its_vectors(tmp_path, content):
    vectors = from_file(tmp_path, content, captions=["the file wins over captions"])
    np.testing.assert_allclose(vectors.labels, [[0.6, 0, 0.8], [0, 1, 0]], rtol=1e-6)
    np.testing.assert_allclose(vectors.predicates, [[0, 0, 0], [0.5**0.5, 0.5**0.5, 0]], rtol=1e-6)
    assert "vectors.txt" in vectors.source


def test_an_edited_file_is_read_again(tmp_path):
    from_file(tmp_path, VECTORS)
    assert from_file(tmp_path, VECTORS.replace("3 0 4", "0 0 -1")).labels[0].tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "none of the class names"),
        ("man,1,2,3\n", "line 1: expected a word"),
        ("the 1 2 3\nman 1 2\n", "line 2: expected 3"),
        ("the 1 2 3\nman 1 2 3 4\n", "line 2: expected 3"),
        ("the 1 2 3\nman 1 nan 3\n", "line 2: expected 3"),
        (b"PK\x03\x04\xff\xfe", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, cause):
    with pytest.raises(SgpError, match=cause):
        from_file(tmp_path, content)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(SgpError, match="no file of word vectors"):
        word_vectors(make_store(tmp_path), WordSettings(file=tmp_path / "absent.txt"))


def test_a_store_without_captions_uses_the_text_encoder(tmp_path, caplog):
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "man", "sitting", "at"]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    config = BertConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8)
    model = BertModel(config, add_pooling_layer=False).eval()
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "encoder")
    store, state = make_store(tmp_path), torch.get_rng_state()
    with caplog.at_level(logging.WARNING, "sgp"):
        vectors = word_vectors(store, WordSettings(encoder=str(tmp_path / "encoder")))
    assert torch.equal(state, torch.get_rng_state())
    alone = model(**tokenizer("man", return_tensors="pt")).last_hidden_state[0].mean(0).detach()
    np.testing.assert_allclose(vectors.labels[0], alone / alone.norm(), atol=1e-5)
    assert "café" in caplog.text
    with pytest.raises(SgpError, match="cannot load the text encoder"):
        word_vectors(store, WordSettings(encoder=str(store.cache)))
