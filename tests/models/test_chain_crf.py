from itertools import pairwise, product

import numpy as np
import pytest

from sgp.apps.search.chain_crf import ChainCRF, forward, marginals, viterbi

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("length", [1, 2, 5])
def test_forward_backward_and_viterbi_equal_enumeration(length):
    random = np.random.default_rng(length)
    unary, transitions = 3 * random.normal(size=(2, length, 3)), 2 * random.normal(size=(3, 3))
    paths = list(product(range(3), repeat=length))
    singles, pairs = marginals(unary, transitions)
    for b, own in enumerate(unary):
        scores = np.array([own[range(length), y].sum() + sum(transitions[j] for j in pairwise(y)) for y in paths])
        assert np.exp(forward(unary, transitions)[b, -1]).sum() == pytest.approx(np.exp(scores).sum())
        assert tuple(viterbi(own, transitions)) == paths[scores.argmax()]
        p, y = np.exp(scores) / np.exp(scores).sum(), np.eye(3)[paths]
        np.testing.assert_allclose(singles[b], np.einsum("n,ntk->tk", p, y))
        np.testing.assert_allclose(pairs[b], np.einsum("n,ntj,ntk->tjk", p, y[:, :-1], y[:, 1:]))


def test_only_the_transitions_carry_a_tag_past_uninformative_words():
    """The first word tells the tag, and the tags then alternate."""
    features = [np.array([[first], [2], [2], [2]]) for first in (0, 1)] * 400
    tags = [(first + np.arange(4)) % 2 for first in (0, 1)] * 400
    chain, independent = ChainCRF.fit(features, tags), ChainCRF.fit(features, tags, transitions=False)
    assert [chain.tag(each) for each in features[:2]] == [[0, 1, 0, 1], [1, 0, 1, 0]]
    assert independent.tag(features[0])[1:] == independent.tag(features[1])[1:]
