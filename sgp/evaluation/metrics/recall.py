"""R@K and its relatives. This file finds the rank of each true relation; `sgp.evaluation.recalls` averages them."""

import numpy as np
from numpy.typing import NDArray

from sgp.evaluation.matching import MIN_IOU, MISSED, Matcher
from sgp.evaluation.metrics.base import Benchmark, Metric
from sgp.evaluation.ranking import TOP
from sgp.evaluation.recalls import CONSTRAINED, FAMILIES, KS, Recalls
from sgp.graph import Task


class Recall(Metric):
    """Over the images that have a true relation."""

    def __init__(self, benchmark: Benchmark) -> None:
        super().__init__(benchmark)
        truth, task = benchmark.truth, benchmark.task
        self._ranks = np.full((2 if task == Task.SGDET else 3, len(truth.relations)), MISSED, np.int16)
        self.predicted_predicates = np.zeros(len(truth.relations), np.int64)

    @staticmethod
    def names(task: Task, source: str) -> list[str]:
        families = [family for family in (*FAMILIES, "F") if (family, task) != ("A", Task.SGDET)]
        return [f"{family}@{k}" for family in families for k in KS]

    def add(self, batch: Matcher) -> None:
        lists = [batch.constrained_ranks, batch.ranks(np.ones_like(batch.ranking.best))]
        if self.benchmark.task != Task.SGDET:
            lists.append(batch.ranks(batch.ranking.best & self._is_annotated_pair(batch)))
        ranks = np.stack(lists)
        matches = batch.matches(np.flatnonzero(ranks.min(0) < TOP))
        hits = matches.where(matches.hit)
        for found, rank in zip(self._ranks, ranks, strict=True):
            np.minimum.at(found, hits.rows, rank[hits.entries])

        same_pair = matches.where((matches.overlap >= MIN_IOU) & (ranks[CONSTRAINED, matches.entries] < TOP))
        rows, first = np.unique(same_pair.rows, return_index=True)
        self.predicted_predicates[rows] = batch.ranking.relations[same_pair.entries[first], 2]

    def result(self) -> dict[str, float]:
        return self.recalls().metrics()

    def recalls(self) -> Recalls:
        truth, predicates = self.truth, len(self.truth.vocabulary.predicates)
        trained = np.empty(0, np.int64) if self.benchmark.train is None else self.benchmark.train.relations[:, 2]
        every = np.arange(1, predicates)
        return Recalls(
            num_predicates=predicates - 1,
            image=((truth.relation_counts > 0).cumsum() - 1)[truth.relation_graph],
            predicate=truth.relations[:, 2],
            zero_shot=self._zero_shot(),
            ranks=self._ranks[None].copy(),
            train_counts=np.bincount(trained, minlength=predicates)[1:],
            excluded=np.setdiff1d(every, self.benchmark.listed_predicates or every),
        )

    def _is_annotated_pair(self, batch: Matcher) -> NDArray[np.bool_]:
        """[T] for each entry."""
        ranking, (graph, rows) = batch.ranking, batch.true_rows
        true_ends = self.truth.relations[rows, :2] + ranking.box_starts[graph, None]
        true_ends = true_ends[np.diff(ranking.box_starts)[graph] > 0]
        key = np.array([len(ranking.boxes), 1])
        return np.isin(batch.ends @ key, true_ends @ key)

    def _zero_shot(self) -> NDArray[np.bool_]:
        """[T] whether a true relation's labels and predicate never occur together in training."""
        if self.benchmark.train is None:
            return np.zeros(len(self.truth.relations), bool)
        labels, predicates = len(self.truth.vocabulary.labels), len(self.truth.vocabulary.predicates)
        key = np.array([labels * predicates, predicates, 1])
        return ~np.isin(self.truth.triples @ key, self.benchmark.train.triples @ key)
