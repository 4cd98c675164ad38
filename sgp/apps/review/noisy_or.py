"""A two-level Bayesian network with noisy-OR links, as in QMR-DT (Shwe et al., 1991), over the labels of an image.

    P(y_j = 1 | x) = 1 - (1 - leak_j) * product over i != j of (1 - q_ij) ^ x_i

The upper level x holds the labels that are annotated, and the lower level y the labels that are there. Each annotated
label i brings label j about by itself with probability q_ij, and the leak stands for every other cause.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from sgp.graph import Floats, Ints

ITERATIONS = 10
PRIOR_IMAGES = 5.0  # a Beta prior on each link: this many more images that have the cause and not the effect


@dataclass(frozen=True, eq=False)
class NoisyOr:
    q: Floats  # [C, C] from a cause to an effect; zero on the diagonal
    leak: Floats  # [C]

    @classmethod
    def fit(cls, present: csr_array, iterations: int = ITERATIONS, prior_images: float = PRIOR_IMAGES) -> Self:
        """By EM, from which labels each image has, as [G, C] zeros and ones. Each label is an effect of the others.

        E: given y_j = 1, cause i was active with probability q_ij / P(y_j = 1 | x). M: q_ij is the mean of that over
        the images that have i.
        """
        images, labels = present.shape
        image, effect = present.nonzero()
        causes = present[image].tocoo()  # for each label of each image, all the labels of that image
        others = causes.col != effect[causes.row]
        case, link = causes.row[others], (causes.col.astype(np.int64) * labels + effect[causes.row])[others]
        q, leak = np.full((labels, labels), 0.05), np.full(labels, 0.05)
        for _ in range(iterations):
            inhibited = np.bincount(case, np.log1p(-q).ravel()[link], len(effect)) + np.log1p(-leak[effect])
            p = -np.expm1(inhibited)
            q = (
                q
                * np.bincount(link, 1 / p[case], labels**2).reshape(q.shape)
                / (present.sum(0)[:, None] + prior_images)
            )
            leak = leak * np.bincount(effect, 1 / p, labels) / (images + prior_images)
        return cls(q, leak)

    def probabilities(self, present: csr_array) -> Floats:
        """[G, C] P(y_j = 1 | x), from [G, C] zeros and ones."""
        return -np.expm1(present @ np.log1p(-self.q) + np.log1p(-self.leak))

    def causes(self, labels: Ints, effect: int) -> Ints:
        """An image's distinct labels, the one with the strongest link to `effect` first."""
        return labels[np.argsort(-self.q[labels, effect], kind="stable")]
