"""A linear-chain conditional random field (Lafferty, McCallum and Pereira, 2001), which tags a sentence's words.

    P(y | x) = exp(sum over t of [unary(x, t, y_t) + transitions(y_{t-1}, y_t)]) / Z(x)

The unary score sums one weight for each feature of word t. B sentences of L words have F features a word and K tags.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from sgp.graph import Floats, Ints
from sgp.progress import tqdm

EPOCHS = 3
BATCH_SIZE = 128
LEARNING_RATE = 0.15


def forward(unary: Floats, transitions: Floats) -> Floats:
    """[B, L, K] log alpha_t(k): the summed score of all tags up to word t that end in k. The last row sums to Z."""
    alpha = unary.copy()
    for t in range(1, unary.shape[1]):
        shift = alpha[:, t - 1].max(1, keepdims=True)
        alpha[:, t] += shift + np.log(np.exp(alpha[:, t - 1] - shift) @ np.exp(transitions))
    return alpha


def marginals(unary: Floats, transitions: Floats) -> tuple[Floats, Floats]:
    """P(y_t = k | x) as [B, L, K], and P(y_{t-1} = j, y_t = k | x) as [B, L - 1, K, K], by forward-backward."""
    alpha = forward(unary, transitions)
    beta = forward(unary[:, ::-1], transitions.T)[:, ::-1]  # includes word t's own unary score, as alpha does
    log_z = np.logaddexp.reduce(alpha[:, -1], axis=1)[:, None, None]
    pairs = (alpha[:, :-1] - log_z)[..., None] + transitions + beta[:, 1:, None]
    return np.exp(alpha + beta - unary - log_z), np.exp(pairs)


def viterbi(unary: Floats, transitions: Floats) -> list[int]:
    """The most probable tags of one sentence, from its unary scores [L, K]."""
    best, pointers = unary[0], []
    for scores in unary[1:]:
        candidates = best[:, None] + transitions
        pointers.append(candidates.argmax(0))
        best = candidates.max(0) + scores
    tags = [int(best.argmax())]
    for previous in reversed(pointers):
        tags.append(int(previous[tags[-1]]))
    return tags[::-1]


@dataclass(frozen=True, eq=False)
class ChainCRF:
    weights: Floats  # [features, K]
    transitions: Floats  # [K, K] from a tag to the next

    @classmethod
    def fit(cls, features: Sequence[Ints], tags: Sequence[Ints], *, transitions: bool = True) -> Self:
        """Maximise the log-likelihood by AdaGrad. Each sentence has feature indices [L, F] and tags [L].

        The gradient is the observed count of each feature and transition, less its expected count. With
        `transitions=False` those stay zero, which leaves a logistic regression on each word.
        """
        num_features, num_tags = (1 + max(int(each.max()) for each in column) for column in (features, tags))
        crf = cls(np.zeros((num_features, num_tags)), np.zeros((num_tags, num_tags)))
        weight_squares, transition_squares = np.full_like(crf.weights, 0.1), np.full_like(crf.transitions, 0.1)
        random = np.random.default_rng(0)
        for _ in tqdm(range(EPOCHS), desc="training the tagger", leave=False):
            for batch in _batches([len(each) for each in tags], random):
                x, y = np.stack([features[i] for i in batch]), np.eye(num_tags)[np.stack([tags[i] for i in batch])]
                singles, pairs = marginals(crf.weights[x].sum(2), crf.transitions)
                used, rows = np.unique(x, return_inverse=True)
                has_feature = csr_array((np.ones(x.size), rows.ravel(), np.arange(0, x.size + 1, x.shape[2])))
                gradient = has_feature.T @ (y - singles).reshape(-1, num_tags)
                weight_squares[used] += gradient**2
                crf.weights[used] += LEARNING_RATE * gradient / np.sqrt(weight_squares[used])
                if transitions:
                    gradient = np.einsum("btj,btk->jk", y[:, :-1], y[:, 1:]) - pairs.sum((0, 1))
                    transition_squares += gradient**2
                    crf.transitions[:] += LEARNING_RATE * gradient / np.sqrt(transition_squares)
        return crf

    def tag(self, features: Ints) -> list[int]:
        """The tags of one sentence, from its feature indices [L, F]."""
        return viterbi(self.weights[features].sum(1), self.transitions)


def _batches(lengths: Sequence[int], random: np.random.Generator) -> list[list[int]]:
    """Shuffled batches of sentences of one length, which need no padding."""
    by_length = defaultdict(list)
    for index in random.permutation(len(lengths)).tolist():
        by_length[lengths[index]].append(index)
    batches = [same[i : i + BATCH_SIZE] for same in by_length.values() for i in range(0, len(same), BATCH_SIZE)]
    return [batches[i] for i in random.permutation(len(batches))]
