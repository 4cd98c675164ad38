"""log P(predicate | subject label, object label), counted in training. Memory follows the label pairs that occur.

    P(r | s, o) = (count(s, o, r) + m Q(r | s, o)) / (count(s, o) + m)

Q is the backoff, proportional to by_subject[s, r] x by_object[o, r]. K is the number of label pairs that share a
training image, and E the number of distinct triples.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array, csr_array
from torch import Tensor
from torch.nn.functional import normalize, pad

from sgp.batch import LOG_ZERO
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Floats, Graphs, Vocabulary
from sgp.models.counts import pair_counts, triple_counts
from sgp.models.layers.prepared import Prepared


class FrequencyBias(Prepared):
    """With `smoothing` = m, a rare pair of labels backs off to what its two labels suggest singly.

    With None, it is FREQ (Zellers et al., 2018): every candidate pair, plus one, counts as "no relation".
    """

    by_subject: Tensor  # [C, R]
    by_object: Tensor  # [C, R]
    pairs: Tensor  # [K] s * C + o
    pair_terms: Tensor  # [K, 2] the weight of Q, and the counted probability of "no relation"
    triples: Tensor  # [E, 2] a row of `pairs`, and a predicate
    triple_terms: Tensor  # [E] the counted probability of that predicate
    # Derived from those, and not saved:
    pair_of_labels: Tensor  # [C, C] a row of `pairs`
    padded_pair_terms: Tensor  # [K + 1, 2]
    related_row: Tensor  # [K + 1] a row of `related`
    related: Tensor  # [*, R] `triple_terms`, dense for the label pairs that have a relation; the last row is zeros

    def __init__(self, vocabulary: Vocabulary, smoothing: float | None) -> None:
        super().__init__()
        self.smoothing, self.shape = smoothing, (len(vocabulary.labels), len(vocabulary.predicates))
        nothing = coo_array((self.shape[0] ** 2, self.shape[1]))
        self._set(self._buffers_of(nothing, np.zeros(0, int), np.zeros((0, 2)), *np.ones((2, *self.shape))))

    def forward(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """[P, R] from each pair's two labels [P]."""
        pair = self.pair_of_labels[subject_labels, object_labels].long()  # ONNX indexes by int64 only
        weight, unrelated = self.padded_pair_terms[pair].split(1, dim=1)
        backoff = normalize(self.by_subject[subject_labels] * self.by_object[object_labels], p=1, dim=1, eps=1e-30)
        counted = self.related[self.related_row[pair].long()] + pad(unrelated, (0, self.shape[1] - 1))
        return (counted + weight * backoff).log().clamp(min=LOG_ZERO)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        (num_labels, num_predicates), counts = self.shape, triple_counts(train)
        candidates = pair_counts(train, with_relations=True).ravel()
        pairs = np.flatnonzero(candidates)
        candidates, related = candidates[pairs], counts.tocsr()[pairs].sum(1)
        by_subject: Floats
        by_object: Floats
        if self.smoothing is None:
            m, unrelated = 1.0, candidates
            by_subject, by_object = np.eye(1, num_predicates).repeat(num_labels, 0), np.ones(self.shape)
        else:
            m, unrelated = self.smoothing, (candidates - related).clip(min=0)
            everything = counts + coo_array((unrelated, (pairs, np.zeros_like(pairs))), counts.shape)
            by_subject, by_object = _backoff(everything.tocoo(), num_labels, m)
        total = related + unrelated + m
        counts.data = counts.data / total[pairs.searchsorted(counts.row)]
        self._set(
            self._buffers_of(counts, pairs, np.column_stack([m / total, unrelated / total]), by_subject, by_object)
        )

    @classmethod
    def state_of_table(cls, table: Tensor) -> dict[str, Tensor]:
        """The state that gives a dense table [C, C, R] of log-probabilities."""
        rows, ones = table.flatten(0, 1).exp().numpy(), np.ones(table.shape[1:])
        return cls._buffers_of(coo_array(rows), np.arange(len(rows)), np.zeros((len(rows), 2)), ones, ones)

    @staticmethod
    def _buffers_of(
        counted: coo_array, pairs: np.ndarray, pair_terms: Floats, by_subject: Floats, by_object: Floats
    ) -> dict[str, Tensor]:
        """`counted` [C * C, R] has the first term of P for the annotated triples."""
        indices = {"pairs": pairs, "triples": np.column_stack([pairs.searchsorted(counted.row), counted.col])}
        terms = {
            "pair_terms": pair_terms,
            "triple_terms": counted.data,
            "by_subject": by_subject,
            "by_object": by_object,
        }
        buffers = {name: torch.tensor(values, dtype=torch.int32) for name, values in indices.items()}
        return buffers | {name: torch.tensor(values, dtype=torch.float32) for name, values in terms.items()}

    def _set(self, buffers: dict[str, Tensor]) -> None:
        """Take the saved buffers, and derive the lookup tables. Pairs that never occurred share the row K."""
        device = next(self.buffers(), torch.empty(0)).device
        (num_labels, num_predicates), num_pairs = self.shape, len(buffers["pairs"])
        pair_of_labels = torch.full((num_labels**2,), num_pairs, dtype=torch.int32)
        pair_of_labels[buffers["pairs"]] = torch.arange(num_pairs, dtype=torch.int32)
        related_pairs, row = buffers["triples"][:, 0].unique(return_inverse=True)
        related_row = torch.full((num_pairs + 1,), len(related_pairs), dtype=torch.int32)
        related_row[related_pairs] = torch.arange(len(related_pairs), dtype=torch.int32)
        related = buffers["triple_terms"].new_zeros(len(related_pairs) + 1, num_predicates)
        related[row, buffers["triples"][:, 1]] = buffers["triple_terms"]
        derived = {
            "pair_of_labels": pair_of_labels.view(num_labels, num_labels),
            "padded_pair_terms": torch.cat([buffers["pair_terms"], torch.tensor([[1.0, 0.0]])]),
            "related_row": related_row,
            "related": related,
        }
        for name, values in (buffers | derived).items():
            self.register_buffer(name, values.to(device), persistent=name in buffers)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        """The buffers' lengths depend on the data, so they are taken from the checkpoint."""
        self._set({name: state_dict[prefix + name].cpu() for name in self.state_dict()})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _backoff(counts: coo_array, num_labels: int, m: float) -> tuple[Floats, Floats]:
    """[C, R] each: P(r | s), and P(r | o) / P(r), from counts [C * C, R] that include "no relation"."""

    def estimate(seen: Floats, prior: Floats) -> Floats:
        return (seen + m * prior) / (seen.sum(-1, keepdims=True) + m)

    shape = num_labels, counts.shape[1]
    overall = estimate(counts.sum(0), np.full(shape[1], 1 / shape[1]))
    by_subject, by_object = (
        estimate(csr_array((counts.data, (label, counts.col)), shape).toarray(), overall)
        for label in np.divmod(counts.row, num_labels)
    )
    return by_subject, by_object / overall
