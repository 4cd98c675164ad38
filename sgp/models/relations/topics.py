"""Topic models of an image's labels: an image is a document d, its labels are the words w, and there are K topics."""

from itertools import islice
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from sgp.batch import Batch, Scores
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Model, Parts
from sgp.models.counts import label_counts
from sgp.models.layers.scatter import sum_by
from sgp.models.relations.plsa import em
from sgp.progress import tqdm

FOLD_IN_STEPS = 10  # of EM, for a new image's mixture
LEAST = 1e-6  # of pseudo-counts, so that an image without other boxes has a mixture in PLSA too


class Topics(Model):
    """Reweights each box's labels by the prior that the topics of the other boxes give."""

    reads_features = True  # for the baseline's predicate head
    strengths = (0.0, 0.1, 0.25, 0.5, 1.0, 2.0)
    words: Tensor  # [K, C] P(w | z)
    shares: Tensor  # [K] P(z)

    def __init__(
        self,
        parts: Parts,
        *,
        method: Literal["plsa", "lda"],
        topics: PositiveInt,
        alpha: PositiveFloat,
        smoothing: PositiveFloat,
        iterations: PositiveInt,
    ) -> None:
        super().__init__(parts)
        self.alpha, self.smoothing, self.iterations = alpha if method == "lda" else LEAST, smoothing, iterations
        self.register_buffer("words", torch.full((topics, self.num_labels), 1 / self.num_labels))
        self.register_buffer("shares", torch.full((topics,), 1 / topics))

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        random = np.random.default_rng(torch.initial_seed())
        fits = em(label_counts(train), len(self.shares), self.alpha, self.smoothing, random)
        steps = tqdm(fits, desc="EM", total=self.iterations, leave=False, delay=1)
        fit = next(islice(steps, self.iterations, None))
        self.words.copy_(torch.from_numpy(fit.words))
        self.shares.copy_(torch.from_numpy(fit.mixtures.mean(0)))

    def forward(self, batch: Batch) -> Scores:
        assert batch.baseline is not None
        packing = batch.packing
        others = self.fold_in(self.evidence(batch)[packing.object], packing.subject, len(batch.boxes))
        lift = (others @ self.words).log() - (self.shares @ self.words).log()
        entities = batch.entity_scores(batch.baseline.entities + self.strength * lift)
        return Scores(entities, self.predicates_given(batch, entities.argmax(1)))

    def topics(self, batch: Batch) -> Tensor:
        """[G, K] P(z | d) from all of an image's boxes."""
        return self.fold_in(self.evidence(batch), batch.packing.node_graph, batch.packing.num_graphs)

    def evidence(self, batch: Batch) -> Tensor:
        """[N, K] how likely each topic makes a box's appearance: the sum over w of P(w | box) P(w | z) / P(w)."""
        assert batch.baseline is not None
        return (batch.baseline.entities.exp() / (self.shares @ self.words)) @ self.words.T

    def fold_in(self, evidence: Tensor, document: Tensor, documents: int) -> Tensor:
        """Each document's mixture by EM with the topics fixed, from rows of `evidence` that belong to a `document`."""
        mixtures, prior = self.shares.expand(documents, -1), self.alpha * len(self.shares) * self.shares
        for _ in range(FOLD_IN_STEPS):
            responsibilities = normalize(mixtures[document] * evidence, p=1, dim=1)
            mixtures = normalize(sum_by(responsibilities, document, documents) + prior, p=1, dim=1)
        return mixtures

    def diagnostics(self) -> dict[str, Tensor]:
        return {"topics": self.words}
