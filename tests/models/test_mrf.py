from itertools import product

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from sgp.apps.masks import mrf

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("beta", [0, 0.3, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_the_cut_has_the_least_energy_of_all_labellings(seed, beta):
    log_odds = (3 * np.random.default_rng(seed).normal(size=(3, 4))).round(2)

    def energy(w):
        deltas = (np.where(np.diff(w.astype(int), axis=axis), 1, -1).sum((-2, -1)) for axis in (-2, -1))
        return -(w * log_odds).sum((-2, -1)) + beta * sum(deltas)

    every = np.array(list(product([False, True], repeat=12))).reshape(-1, 3, 4)
    assert energy(mrf.minimum_cut(log_odds, beta)) == pytest.approx(energy(every).min())


def test_one_class_is_a_gaussian(monkeypatch):
    monkeypatch.setattr(mrf, "CLASSES", 1)
    samples = np.random.default_rng(0).normal(size=(200, 2)) @ [[20, 5], [0, 10]]
    gaussian = multivariate_normal(samples.mean(0), np.cov(samples.T, bias=True) + mrf.NOISE**2 * np.eye(2))
    np.testing.assert_allclose(mrf.log_density(samples[:5], samples) - np.log(2 * np.pi), gaussian.logpdf(samples[:5]))


def test_luv_of_white_and_red():
    colours = mrf.luv(np.array([[[255, 255, 255], [255, 0, 0], [0, 0, 0]]], np.uint8))
    np.testing.assert_allclose(colours[0], [[100, 0, 0], [53.2, 175.0, 37.8], [0, 0, 0]], atol=0.2)


def test_texture_tells_stripes_by_their_direction():
    upright = np.tile([0.0, 0, 100, 100], (24, 6))
    assert mrf.gabor(upright)[12, 12].argmax() == 0 and mrf.gabor(upright.T)[12, 12].argmax() == 2


def test_the_prior_cleans_a_noisy_image():
    truth = np.hypot(*(np.indices((40, 40)) - 19.5)) < 11
    pixels = (110 + 45 * truth[..., None] + np.random.default_rng(0).normal(0, 22, (40, 40, 1))).clip(0, 255)
    log_odds = np.full((40, 40), -np.inf)
    log_odds[6:34, 6:34] = 0.1
    errors = [
        (mrf.segment(pixels.repeat(3, 2).astype(np.uint8), log_odds, beta) != truth).sum() for beta in (0, mrf.BETA)
    ]
    assert errors[1] < errors[0] / 3
