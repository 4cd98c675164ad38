"""From the rank of each true relation to every recall, its interval, and the difference between two models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sgp.graph import Floats, Ints

KS = (20, 50, 100)
CONSTRAINED, UNCONSTRAINED, ANNOTATED = range(3)  # the ranked lists; the last has only the annotated pairs
RESAMPLES, RESAMPLES_AT_ONCE = 1000, 100

# BGNN (Li et al. 2021) calls a predicate head above 10,000 training relations, and tail below 500. As shares of VG150's
# 405,860 training relations, the limits carry over to other data.
HEAD_SHARE, TAIL_SHARE = Fraction(10_000, 405_860), Fraction(500, 405_860)
GROUPS = ("head", "body", "tail")

# A family of metrics: the list that it reads, and how it averages the true relations.
FAMILIES = {
    "R": (CONSTRAINED, "image"),
    "ng-R": (UNCONSTRAINED, "image"),
    "mR": (CONSTRAINED, "predicate"),
    "ng-mR": (UNCONSTRAINED, "predicate"),
    **{f"{group}-mR": (CONSTRAINED, "predicate") for group in GROUPS},
    "zR": (CONSTRAINED, "zero-shot"),
    "ng-zR": (UNCONSTRAINED, "zero-shot"),
    "A": (ANNOTATED, "pooled"),
}

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Recalls:
    """The true relations of a split, and the rank at which each of S runs first found each."""

    num_predicates: int  # the real ones
    image: Ints  # [T] numbered from 0, among the images that have a relation
    predicate: Ints  # [T] from 1
    zero_shot: NDArray[np.bool_]  # [T]
    ranks: Ints  # [S, lists, T] from 0, or MISSED; SGDet has no ANNOTATED list
    train_counts: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # of each real predicate, if known
    excluded: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # predicates that mR does not average over

    @property
    def num_images(self) -> int:
        return int(self.image.max()) + 1

    @cached_property
    def groups(self) -> list[str]:
        """Each real predicate's group, one of GROUPS; empty without training relations."""
        total = int(self.train_counts.sum())
        return [
            "head" if count > HEAD_SHARE * total else "tail" if count < TAIL_SHARE * total else "body"
            for count in (self.train_counts.tolist() if total else [])
        ]

    def metrics(self, ks: Sequence[int] = KS) -> dict[str, float]:
        """In percent. Several runs count as one whose recall of each image is their mean."""
        return {name: float(values[0]) for name, values in self._weighted(np.ones((self.num_images, 1)), ks).items()}

    def per_predicate(self, family: str, k: int) -> list[float | None]:
        """The terms of "mR" or "ng-mR", in percent; None for a predicate that the split lacks."""
        found, total = (cells.sum(1) for cells in self._cells(family, k))
        return [100 * float(part / whole) if whole else None for part, whole in zip(found, total, strict=True)]

    def resampled(self, seed: int) -> dict[str, Floats]:
        """[RESAMPLES] of each metric, over images and runs drawn with replacement, the same ones for any model."""
        if (count := len(self.ranks)) > 1:
            runs = [replace(self, ranks=ranks[None]).resampled(seed) for ranks in self.ranks]
            shares = np.random.default_rng([seed, count]).multinomial(count, [1 / count] * count, RESAMPLES).T / count
            return {name: (shares * [run[name] for run in runs]).sum(0) for name in runs[0]}
        blocks = [self._weighted(weights, KS) for weights in draws(self.num_images, seed)]
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def _weighted(self, weights: Floats, ks: Sequence[int]) -> dict[str, Floats]:
        """[B] of each metric, when the images count `weights` [G, B] times."""
        metrics, included = {}, ~np.isin(np.arange(1, self.num_predicates + 1), self.excluded)
        for family, (ranked_list, average) in FAMILIES.items():
            if family.removesuffix("-mR") in GROUPS:
                continue  # computed with mR
            if ranked_list >= self.ranks.shape[1] or (average == "zero-shot" and not self.zero_shot.any()):
                continue
            counted = self._averages[average][2] @ weights
            for k in ks:
                found, total = self._cells(family, k)
                # A predicate that a resample happens to lack keeps its recall. As 0, it would drag the interval down.
                overall = found.sum(1) / total.sum(1).clip(min=1e-9)
                recall = np.where(counted > 0, found @ weights / counted.clip(min=1e-9), overall[:, None])
                metrics[f"{family}@{k}"] = 100 * (recall[included] if average == "predicate" else recall).mean(0)
                for group in GROUPS if family == "mR" and self.groups else ():
                    if (members := included & (np.array(self.groups) == group)).any():
                        metrics[f"{group}-mR@{k}"] = 100 * recall[members].mean(0)
        for k in ks:
            recall, mean_recall = metrics[f"R@{k}"], metrics[f"mR@{k}"]
            metrics[f"F@{k}"] = 2 * recall * mean_recall / (recall + mean_recall).clip(min=1e-9)
        return metrics

    def _cells(self, family: str, k: int) -> tuple[Any, Any]:
        """Two sparse [classes, G]: what was found, and what there was to find. A class is a predicate, or all rows."""
        ranked_list, average = FAMILIES[family]
        weight, where, total = self._averages[average]
        if (family, k) not in self._found:
            found = weight * (self.ranks[:, ranked_list] < k).mean(0)
            self._found[family, k] = csr_array((found, where), total.shape)
        return self._found[family, k], total

    @cached_property
    def _found(self) -> dict[tuple[str, int], Any]:
        """Kept, since every block of resamples needs them."""
        return {}

    @cached_property
    def _averages(self) -> dict[str, tuple[Floats, tuple[Ints, Ints], Any]]:
        """For each way to average: each row's weight [T], its class and image, and the weights' sums [classes, G]."""
        averages = {}
        for average in ("image", "predicate", "zero-shot", "pooled"):
            classes = self.num_predicates if average == "predicate" else 1
            row_class = self.predicate - 1 if average == "predicate" else np.zeros_like(self.image)
            weight: Floats = self.zero_shot.astype(float) if average == "zero-shot" else np.ones(len(row_class))
            if average != "pooled":
                cell = np.unique(self.image * classes + row_class, return_inverse=True)[1]
                weight = weight / np.bincount(cell, weight).clip(min=1)[cell]
            where = row_class, self.image
            averages[average] = weight, where, csr_array((weight, where), (classes, self.num_images))
        return averages


def intervals(recalls: Recalls, seed: int) -> dict[str, Interval]:
    """The 95% bootstrap interval of each metric."""
    return {name: middle(values) for name, values in recalls.resampled(seed).items()}


@dataclass(frozen=True)
class Difference:
    """One model's metric minus another's, in points, with its 95% paired interval."""

    difference: float
    low: float
    high: float

    @property
    def beyond_noise(self) -> bool:
        return self.low > 0 or self.high < 0


def differences(ours: Recalls, theirs: Recalls, seed: int) -> dict[str, Difference]:
    """Compare two models on the same true relations, resampling the same images for both."""
    our_metrics, their_metrics = ours.metrics(), theirs.metrics()
    our_draws, their_draws = ours.resampled(seed), theirs.resampled(seed)
    return {
        name: Difference(our_metrics[name] - their_metrics[name], *middle(our_draws[name] - their_draws[name]))
        for name in our_metrics
        if name in their_metrics
    }


def draws(count: int, seed: int) -> Iterator[Floats]:
    """Blocks of [G, RESAMPLES_AT_ONCE]: how often each image was drawn."""
    random = np.random.default_rng(seed)
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        drawn = random.integers(count, size=(RESAMPLES_AT_ONCE, count))
        yield np.stack([np.bincount(images, minlength=count) for images in drawn], 1).astype(float)


def middle(values: Floats) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high
