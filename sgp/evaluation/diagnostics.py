"""What the report shows beyond the metrics, gathered in the same pass over a split."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
from torch import Tensor

from sgp.batch import Batch, Scores
from sgp.data.store import Store
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.predictions import Rankings, ranked
from sgp.evaluation.ranking import Ranking, debias, rank
from sgp.graph import Floats, Graphs, Ints, SceneGraph, Task, starts

CURVE = (0.0, 0.25, 0.5, 0.75, 1.0)  # the values of `debias` in the report's curve
EXAMPLES = 4


@dataclass(frozen=True, eq=False)
class BatchPrediction:
    """One batch's output, on the host."""

    ranking: Ranking
    baseline: Ranking | None = None
    curve: dict[float, Ranking] = field(default_factory=dict)  # by the value of `debias`
    attention: Floats | None = None  # [P]
    topics: Floats | None = None  # [G, K]


def observe(
    batch: Batch,
    scores: Scores,
    log_frequency: Tensor,
    t: float,
    topics: Callable[[Batch], Tensor] | None,
    per_pair: int = 1,
) -> BatchPrediction:
    """Rank a batch at `debias=t`, and along the curve."""
    curve = {value: rank(batch, debias(scores, log_frequency, value), per_pair) for value in sorted({t, *CURVE})}
    return BatchPrediction(
        curve[t],
        baseline=rank(batch, debias(batch.baseline, log_frequency, t)) if batch.baseline else None,
        curve=curve,
        attention=None if scores.attention is None else scores.attention.float().cpu().numpy(),
        topics=topics(batch).float().cpu().numpy() if topics else None,
    )


def of_graphs(graphs: Iterable[tuple[int, SceneGraph]]) -> Iterator[tuple[Ints, BatchPrediction]]:
    """From whole predicted graphs, each with its image's index in the split."""
    return ((images, BatchPrediction(ranking)) for images, ranking in ranked(graphs))


@dataclass(frozen=True, eq=False)
class Example:
    truth: SceneGraph
    model: SceneGraph
    baseline: SceneGraph | None
    attention: Floats | None  # [N, N] what each subject (row) pays to each object


class DiagnosticsCollector:
    """Keeps a few examples of one task, and sums over the whole split."""

    def __init__(self, truth: Graphs, task: Task, chosen: Sequence[int]) -> None:
        self.truth, self.task, self.chosen = truth, task, chosen
        self.examples: dict[int, Example] = {}
        self.curve: dict[float, Evaluator] = {}
        self.topics: dict[int, Floats] = {}  # [K] for each image
        # For each true label: the attention that its boxes got, the pairs that could give it, and an even share's sum.
        self.attention = np.zeros((3, len(truth.vocabulary.labels)))

    def watch(self, observations: Iterable[tuple[Ints, BatchPrediction]]) -> Rankings:
        for images, seen in observations:
            self._add(images, seen)
            yield images, seen.ranking

    def _add(self, images: Ints, seen: BatchPrediction) -> None:
        truth, vocabulary = self.truth, self.truth.vocabulary
        for t, ranking in seen.curve.items():
            if t not in self.curve:
                self.curve[t] = Evaluator(truth, self.task, metrics=[Recall])
            self.curve[t].add(images, ranking)
        if seen.topics is not None:
            self.topics.update(zip(images.tolist(), seen.topics, strict=True))

        counts = np.diff(seen.ranking.box_starts)
        first_pair = starts(counts * (counts - 1))
        for index, image in enumerate(images.tolist()):
            attention, count = None, counts[index]
            if seen.attention is not None and count > 1:
                attention = np.zeros((count, count))
                attention[~np.eye(count, dtype=bool)] = seen.attention[first_pair[index] : first_pair[index + 1]]
                labels = truth.labels[truth.box_starts[image] : truth.box_starts[image + 1]]
                for sums, values in zip(self.attention, (attention.sum(0), count - 1, 1), strict=True):
                    np.add.at(sums, labels, values)
            if image in self.chosen:
                model = replace(seen.ranking.graph(index, vocabulary), size=truth[image].size)
                baseline = seen.baseline.graph(index, vocabulary) if seen.baseline else None
                self.examples[image] = Example(truth[image], model, baseline, attention)


def choose_examples(store: Store, split: str, seed: int) -> list[int]:
    """At random, whatever their scores; first among images with a picture, and with few enough boxes to read."""
    truth = store.split(split)
    images = np.random.default_rng(seed).permutation(np.flatnonzero(truth.relation_counts))
    readable = (truth.box_counts >= 4) & (truth.box_counts <= 10) & (truth.relation_counts <= 12)
    ordered = images[np.argsort(~readable[images], kind="stable")].tolist()
    pictured = list(islice((image for image in ordered if store.image_path(truth.files[image])), EXAMPLES))
    return pictured or ordered[:EXAMPLES]
