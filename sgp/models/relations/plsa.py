"""Hofmann's PLSA (2001) by EM; with Dirichlet priors, LDA (Blei et al., 2003) by its most probable mixture.

    P(w | d) = sum over k of P(w | z_k) P(z_k | d)

There are G documents d, C words w and K topics z.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sgp.graph import Floats


class Fit(NamedTuple):
    words: Floats  # [K, C] P(w | z)
    mixtures: Floats  # [G, K] P(z | d)
    objective: float  # the log-likelihood plus the log of the priors, which EM never lowers


def em(counts: csr_array, topics: int, alpha: float, beta: float, random: np.random.Generator) -> Iterator[Fit]:
    """Successive fits to word counts [G, C]. The Dirichlet priors add `alpha` to P(z | d) and `beta` to P(w | z)."""
    seen = counts.tocoo()
    words = random.dirichlet(np.full(counts.shape[1], 5.0), topics)
    mixtures = np.full((counts.shape[0], topics), 1 / topics)
    while True:
        p_w_d = np.einsum("nk,kn->n", mixtures[seen.row], words[:, seen.col])
        priors = alpha * np.log(mixtures).sum() + beta * np.log(words).sum()
        yield Fit(words, mixtures, float(seen.data @ np.log(p_w_d) + priors))
        ratio = csr_array((seen.data / p_w_d, (seen.row, seen.col)), counts.shape)  # E: P(z | d, w) is never formed
        words, mixtures = words * (ratio.T @ mixtures).T + beta, mixtures * (ratio @ words.T) + alpha
        words, mixtures = words / words.sum(1, keepdims=True), mixtures / mixtures.sum(1, keepdims=True)
