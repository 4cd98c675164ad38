"""The causes of errors, and what else the report shows beyond the metrics, gathered in the same pass over a split."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from sgp.batch import Batch, Scores
from sgp.evaluation.causes import Cause, CauseCounts, Errors
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.examples import Example, Selection
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.f1 import FinalMatches
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.predictions import Rankings, ranked
from sgp.evaluation.ranking import Ranking, debias, rank
from sgp.graph import Floats, Graphs, Ints, SceneGraph, Task, starts

CURVE = (0.0, 0.25, 0.5, 0.75, 1.0)  # the values of `debias` in the report's curve


@dataclass(frozen=True, eq=False)
class BatchPrediction:
    """One batch's output, on the host."""

    ranking: Ranking
    baseline: Ranking | None = None
    curve: dict[float, Ranking] = field(default_factory=dict)  # by the value of `debias`
    attention: Floats | None = None  # [P]
    topics: Floats | None = None  # [G, K]


def rank_in_detail(
    batch: Batch,
    scores: Scores,
    log_frequency: Tensor,
    t: float,
    topics: Callable[[Batch], Tensor] | None,
    per_pair: int = 1,
) -> BatchPrediction:
    """Rank a batch at `debias=t`, with what the report shows: other values of `debias`, the baseline and attention."""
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


class DiagnosticsCollector:
    """Keeps a few examples of one task, and sums over the whole split."""

    def __init__(
        self,
        truth: Graphs,
        task: Task,
        selection: Selection,
        calibration: Calibration,
        listed_predicates: Sequence[int] | None = None,
        on_errors: Callable[[Task, Errors], None] = lambda task, errors: None,
    ) -> None:
        self.truth, self.task, self.selection, self.calibration = truth, task, selection, calibration
        self._listed, self._on_errors = listed_predicates, on_errors
        self.causes = CauseCounts(truth)
        self.curve: dict[float, Evaluator] = {}
        self.topics: dict[int, Floats] = {}  # [K] for each image
        # For each true label: the attention that its boxes got, the pairs that could give it, and an even share's sum.
        self.attention = np.zeros((3, len(truth.vocabulary.labels)))
        self._examples: dict[int, Example] = {}
        self._worst: dict[Cause, list[tuple[int, int]]] = {}  # minus the number of errors, and the image

    @property
    def examples(self) -> list[Example]:
        """Of the selected images; one that was never predicted has an empty graph."""
        return [self._examples[image] for image in self.selection.images]

    @property
    def worst(self) -> dict[Cause, list[Example]]:
        """The images with the most errors of each cause."""
        return {cause: [self._examples[image] for _, image in worst] for cause, worst in self._worst.items()}

    def watch(self, predictions: Iterable[tuple[Ints, BatchPrediction]]) -> Rankings:
        unseen = np.ones(len(self.truth), bool)
        for images, prediction in predictions:
            unseen[images] = False
            self._add(images, prediction)
            yield images, prediction.ranking
        nothing = SceneGraph(self.truth.vocabulary, np.empty((0, 4)), np.empty(0, int), np.empty((0, 3), int))
        for images, prediction in of_graphs((image, nothing) for image in np.flatnonzero(unseen).tolist()):
            self._add(images, prediction)

    def _add(self, images: Ints, prediction: BatchPrediction) -> None:
        truth, vocabulary, ranking = self.truth, self.truth.vocabulary, prediction.ranking
        for t, adjusted in prediction.curve.items() if len(truth.relations) else ():
            if t not in self.curve:
                self.curve[t] = Evaluator(truth, self.task, listed_predicates=self._listed, metrics=[Recall])
            self.curve[t].add(images, adjusted)
        if prediction.topics is not None:
            self.topics.update(zip(images.tolist(), prediction.topics, strict=True))
        if len(truth.relations):
            self._add_errors(FinalMatches.of(Matcher(truth, images, ranking), self.calibration))
        kept = {*self.selection.images, *(image for worst in self._worst.values() for _, image in worst)}
        self._examples = {image: example for image, example in self._examples.items() if image in kept}

        counts = np.diff(ranking.box_starts)
        first_pair = starts(counts * (counts - 1))
        for index, image in enumerate(images.tolist()):
            attention, count = None, counts[index]
            # Attention is reported by true label, which detected boxes do not have.
            if prediction.attention is not None and count > 1 and self.task != Task.SGDET:
                attention = np.zeros((count, count))
                attention[~np.eye(count, dtype=bool)] = prediction.attention[first_pair[index] : first_pair[index + 1]]
                labels = truth.labels[truth.box_starts[image] : truth.box_starts[image + 1]]
                for sums, values in zip(self.attention, (attention.sum(0), count - 1, 1), strict=True):
                    np.add.at(sums, labels, values)
            if image in kept:
                baseline = prediction.baseline.graph(index, vocabulary) if prediction.baseline else None
                graph = ranking.graph(index, vocabulary)
                self._examples[image] = Example(truth[image], graph, baseline, attention, self.task, self.calibration)

    def _add_errors(self, matches: FinalMatches) -> None:
        errors, predicate = Errors.of(matches, self.task), self.selection.predicate
        self.causes.add(errors, len(matches.edges))
        self._on_errors(self.task, errors)
        wanted = (errors.triples[:, 2] == predicate) | (predicate is None)
        for cause in map(Cause, np.unique(errors.causes[wanted]) if self.selection.worst else ()):
            images, counts = np.unique(errors.images[wanted & (errors.causes == cause)], return_counts=True)
            found = zip((-counts).tolist(), images.tolist(), strict=True)
            self._worst[cause] = sorted([*self._worst.get(cause, []), *found])[: self.selection.worst]
