from dataclasses import replace

import numpy as np
import pytest

from sgp.evaluation.matching import MISSED
from sgp.evaluation.recalls import Recalls, differences, intervals

pytestmark = pytest.mark.quick


def recalls(found, image=None, predicate=None):
    """By default one relation an image. `found` is [T], or [S, T] for several runs."""
    found = np.atleast_2d(found)
    count = found.shape[1]
    predicate = np.ones(count, int) if predicate is None else predicate
    ranks = np.where(found, 0, MISSED)[:, None].repeat(3, axis=1)
    return Recalls(
        predicate.max(), np.arange(count) if image is None else image, predicate, np.ones(count, bool), ranks
    )


def test_the_interval_is_the_binomial_one():
    half_width = 196 * (0.3 * 0.7 / 1000) ** 0.5
    for low, high in intervals(recalls(np.arange(1000) < 300), seed=0).values():
        assert (low, high) == pytest.approx((30 - half_width, 30 + half_width), abs=0.3)


def test_images_are_resampled_whole():
    found = np.arange(100) < 30
    copied = recalls(found.repeat(20), image=np.arange(100).repeat(20))
    assert intervals(copied, seed=0)["A@50"] == pytest.approx(intervals(recalls(found), seed=0)["A@50"])


def test_rare_predicates_do_not_drag_the_interval_below_the_metric():
    perfect = recalls(np.ones(40, bool), predicate=np.arange(1, 41))
    assert intervals(perfect, seed=0)["mR@50"] == pytest.approx((100, 100))


def test_pairing_shows_a_small_steady_gain_and_not_an_even_trade():
    images = np.arange(500)
    base, better, traded = recalls(images < 250), recalls(images < 260), recalls((images >= 40) & (images < 295))
    assert intervals(better, 0)["R@50"][0] < base.metrics()["R@50"]
    gain, trade, none = (differences(model, base, seed=0)["R@50"] for model in (better, traded, base))
    assert (gain.difference, gain.beyond_noise) == (pytest.approx(2), True)
    assert (trade.difference, trade.beyond_noise) == (pytest.approx(1), False)
    assert (none.low, none.high, none.beyond_noise) == (0, 0, False)


def test_seeds_are_resampled_as_images_are():
    even = np.arange(10) % 2 == 0
    one, twice, all_or_none = (
        intervals(recalls(runs), seed=0)["R@50"] for runs in ([even], [even] * 2, [even | True, even & False])
    )
    assert twice == pytest.approx(one) and all_or_none == pytest.approx((0, 100))


def test_without_zero_shot_rows_there_is_no_metric():
    seen = replace(recalls(np.zeros(3, bool)), zero_shot=np.zeros(3, bool))
    assert not [name for name in (*seen.metrics(), *intervals(seen, 0)) if "zR" in name]
    assert seen.metrics()["F@50"] == 0


def test_head_body_and_tail_have_bgnns_limits_at_the_size_of_vg150():
    counts = np.array([405_860 - 21_000, 10_001, 10_000, 500, 499])
    found = replace(recalls(np.array([1, 0, 1, 1, 0], bool), predicate=np.arange(1, 6)), train_counts=counts)
    assert found.groups == replace(found, train_counts=3 * counts).groups == ["head", "head", "body", "body", "tail"]
    assert [found.metrics()[f"{group}-mR@50"] for group in ("head", "body", "tail")] == [50, 100, 0]
    assert "tail-mR@50" not in replace(found, train_counts=np.ones(5, int)).metrics()
