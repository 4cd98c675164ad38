import numpy as np
import pytest
from scipy.sparse import csr_array

from sgp.apps.review.noisy_or import NoisyOr

pytestmark = pytest.mark.quick


def test_probabilities_follow_the_noisy_or():
    network = NoisyOr(q=np.array([[0, 0, 0.5], [0, 0, 0.2], [0.3, 0, 0]]), leak=np.array([0.1, 0.0, 0.1]))
    found = network.probabilities(csr_array(np.array([[1.0, 1, 0], [0, 0, 0]])))
    np.testing.assert_allclose(found, [[0.1, 0, 1 - 0.9 * 0.5 * 0.8], [0.1, 0, 0.1]])
    assert network.causes(np.array([1, 0]), 2).tolist() == [0, 1]


def test_em_recovers_the_links_that_made_the_data():
    random, q, leak = np.random.default_rng(0), np.array([0.7, 0.3, 0.0]), 0.1
    causes = random.random((20_000, 3)) < 0.4
    effect = random.random(len(causes)) < 1 - (1 - leak) * np.prod(1 - q * causes, axis=1)
    network = NoisyOr.fit(csr_array(np.column_stack([causes, effect, 0 * effect]).astype(float)), iterations=60)
    np.testing.assert_allclose([*network.q[:3, 3], network.leak[3]], [*q, leak], atol=0.025)
    assert not network.q.diagonal().any() and not network.q[:, 4].any() and not network.q[4].any()
