"""The one ranking rule, for a model's scores and for graphs read from a file.

An entry's score is s_subject * s_object * P(predicate | pair). The three factors are probabilities in single
precision, which is what a file keeps of them, and their product is taken in double precision. Equal scores are ordered
by subject, then object, then predicate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sgp.batch import Batch, Packing, Scores, to_device
from sgp.errors import SgpError
from sgp.graph import Floats, Ints, SceneGraph, Vocabulary, starts

TOP = 100  # the length of the unconstrained list, and the largest K
LOWEST = -80.0  # a lower log-probability counts as this one, which single precision still holds in full
SLACK = 1e-4  # more than rounding can move a sum of such logs


@dataclass(frozen=True, eq=False)
class Ranking:
    """Predicted graphs as columns. Each has its pairs' best predicates and its first `TOP` entries, best first."""

    box_starts: Ints  # [G + 1]
    boxes: Floats  # [N, 4]
    labels: Ints  # [N]
    label_scores: Floats  # [N]
    relation_starts: Ints  # [G + 1]
    relations: Ints  # [T, 3] subject and object count from their own graph's first box
    relation_scores: Floats  # [T] P(predicate | pair)
    best: NDArray[np.bool_]  # [T] its pair's best predicate: these entries are the constrained list

    def __len__(self) -> int:
        return len(self.box_starts) - 1

    @cached_property
    def relation_graph(self) -> Ints:
        """[T]"""
        return np.repeat(np.arange(len(self)), np.diff(self.relation_starts))

    @cached_property
    def box_graph(self) -> Ints:
        """[N]"""
        return np.repeat(np.arange(len(self)), np.diff(self.box_starts))

    @cached_property
    def ends(self) -> Ints:
        """[T, 2] each entry's subject and object, as rows of `boxes`."""
        return self.relations[:, :2] + self.box_starts[self.relation_graph, None]

    def graph(self, index: int, vocabulary: Vocabulary) -> SceneGraph:
        """One image's graph. `dataclasses.replace` gives it an id, a file or a size."""
        n, t = slice(*self.box_starts[index : index + 2]), slice(*self.relation_starts[index : index + 2])
        return SceneGraph(
            vocabulary,
            self.boxes[n].copy(),
            self.labels[n].copy(),
            self.relations[t].copy(),
            self.label_scores[n].copy(),
            self.relation_scores[t].copy(),
        )

    def graphs(self, vocabulary: Vocabulary) -> list[SceneGraph]:
        return [self.graph(index, vocabulary) for index in range(len(self))]


@torch.no_grad()
def rank(batch: Batch, scores: Scores, per_pair: int = 1) -> Ranking:
    """Rank a model's output for a batch without padding, keeping at least `per_pair` predicates of each pair.

    The device makes a shortlist and the host orders it. The host waits twice: for the list's length, and for the list.
    """
    if scores.predicates.is_mps:  # it has no double precision
        batch, scores = to_device((replace(batch, images=None, features=None), scores), torch.device("cpu"))
    packing, logs = batch.packing, scores.predicates[:, 1:].float().clamp(LOWEST, 0)
    if not logs.shape[1]:  # a vocabulary without predicates has no entries
        packing, logs = replace(packing, subject=packing.subject[:0], object=packing.object[:0]), logs.new_zeros(0, 1)
        packing = replace(packing, pair_graph=packing.pair_graph[:0])
    label_logs, labels = scores.entities.float().max(1)
    best_logs = logs.amax(1)

    # The shortlist has room for rounding: each pair's best predicates, and whatever reaches its image's floor.
    graph, weight = packing.pair_graph, label_logs[packing.subject] + label_logs[packing.object]
    floor = _floors(graph, packing.num_graphs, logs, best_logs, weight)
    kept_logs = best_logs if per_pair == 1 else logs.topk(min(per_pair, logs.shape[1])).values[:, -1]
    needed = torch.minimum(floor[graph] - weight, kept_logs) - SLACK
    pair, predicate = (logs >= needed[:, None]).nonzero().unbind(1)

    subject, object = packing.node_index[packing.subject[pair]], packing.node_index[packing.object[pair]]
    node_graph, boxes, labels, label_logs, graph, pair, relations, logs, has_nan = _to_host(
        packing.node_graph,
        batch.boxes.float(),
        labels,
        label_logs,
        graph[pair],
        pair,
        torch.stack([subject, object, predicate + 1], 1),
        logs[pair, predicate],
        best_logs.isnan().any(),
    )
    if has_nan or label_logs.isnan().any():
        raise SgpError("the model's output is NaN, so it cannot be ranked")
    counts = node_graph.bincount(minlength=packing.num_graphs)
    label_scores, probability = _probabilities(label_logs), _probabilities(logs)
    return _ranking(counts, boxes, labels, label_scores, graph, pair, relations, probability, per_pair=per_pair)


def best_of_each_pair(packing: Packing, scores: Scores) -> tuple[Tensor, ...]:
    """The constrained list of `rank`, for one padded graph, in operations that ONNX can express.

    Labels and their scores [N]; then the relations [P, 3], their scores and their triples' scores, best first.
    """
    label_scores, labels = scores.entities.clamp(max=0).exp().max(1)
    relation_scores, predicates = scores.predicates[:, 1:].clamp(LOWEST, 0.0).exp().max(1)  # ONNX needs two floats
    relations = torch.stack([packing.subject, packing.object, predicates + 1], dim=1)
    triple_scores = label_scores[packing.subject] * label_scores[packing.object] * relation_scores
    order = triple_scores.argsort(descending=True, stable=True)
    pairs = order[packing.pair_graph[order] == 0]
    return labels, label_scores, relations[pairs], relation_scores[pairs], triple_scores[pairs]


def _floors(graph: Tensor, num_graphs: int, logs: Tensor, best_logs: Tensor, weight: Tensor) -> Tensor:
    """[G] a log-score that TOP entries of each image reach: the TOP-th highest within the image's TOP best pairs."""
    if not len(graph):
        return logs.new_zeros(num_graphs)
    order = (graph.double() * -4 * LOWEST - (weight + best_logs)).argsort()  # by image, then by falling score
    first = torch.searchsorted(graph, torch.arange(num_graphs + 1, device=graph.device))
    position = first[:-1, None] + torch.arange(TOP, device=graph.device)  # [G, TOP]
    pair = order[position.clamp(max=len(graph) - 1)]
    weights = weight[pair].masked_fill(position >= first[1:, None], -torch.inf)
    table = logs.index_select(0, pair.flatten()).add_(weights.view(-1, 1))
    return table.view(num_graphs, -1).topk(TOP, sorted=False).values.amin(1)


def _to_host(*tensors: Tensor) -> list[Tensor]:
    """Copy tensors in one transfer. Double precision holds their floats and indices exactly."""
    if tensors[0].is_cpu:
        return list(tensors)
    parts = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu().split([t.numel() for t in tensors])
    return [part.to(tensor.dtype).view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def rank_graphs(graphs: Sequence[SceneGraph]) -> Ranking:
    """Rank one or more graphs whose relations are in any order. A missing score is 1; of repeats, the best counts."""
    counts = np.array([len(graph.boxes) for graph in graphs])
    owner = np.repeat(np.arange(len(graphs)), [len(graph.relations) for graph in graphs])
    relations = np.concatenate([graph.relations for graph in graphs], dtype=np.int64)
    listed = _joined([(graph.relation_scores, len(graph.relations)) for graph in graphs])

    shape = len(graphs), max(counts.max(), 1), max(counts.max(), 1), len(graphs[0].vocabulary.predicates)
    keys = np.ravel_multi_index((owner, *relations.T), shape)
    order = keys.argsort()
    distinct = np.flatnonzero(np.diff(keys[order], prepend=-1))
    rows, probability = order[distinct], np.maximum.reduceat(listed[order], distinct)

    pair = (np.diff(keys[rows] // shape[3], prepend=-1) > 0).cumsum()

    boxes = np.concatenate([graph.boxes for graph in graphs], dtype=np.float32)
    labels = np.concatenate([graph.labels for graph in graphs], dtype=np.int64)
    label_scores = _joined([(graph.label_scores, len(graph.boxes)) for graph in graphs])
    columns = counts, boxes, labels, label_scores, owner[rows], pair, relations[rows], probability
    return _ranking(*map(torch.from_numpy, columns), per_pair=None)


def debias(scores: Scores, log_frequency: Tensor, t: float) -> Scores:
    """Post-hoc logit adjustment: divide each real predicate's probability by its frequency [R] to the power t.

    P(no relation) is kept.
    """
    if not math.isfinite(t):
        raise SgpError(f"debias={t}: give a finite number, usually from 0 to 1")
    if t == 0:
        return scores
    real = scores.predicates[:, 1:].to(torch.float32 if scores.predicates.is_mps else torch.float64)
    moved = (real - t * log_frequency[1:].to(real)).log_softmax(1) + real.logsumexp(1, keepdim=True)
    predicates = torch.cat([scores.predicates[:, :1], moved.to(scores.predicates.dtype)], 1)
    return replace(scores, predicates=predicates)


def _ranking(
    counts: Tensor,
    boxes: Tensor,
    labels: Tensor,
    label_scores: Tensor,
    graph: Tensor,
    pair: Tensor,
    relations: Tensor,
    probability: Tensor,
    *,
    per_pair: int | None,
) -> Ranking:
    """On the host, order [T] entries that come sorted by graph, subject, object and predicate: the order of ties.

    `pair` gives the entries of each pair a number of their own. `per_pair=None` keeps every entry.
    """
    pair = pair.unique_consecutive(return_inverse=True)[1]
    kept = best = _best_of_pairs(pair, probability)
    for _ in range((per_pair or 1) - 1):
        kept = kept | _best_of_pairs(pair, probability.masked_fill(kept, -1))

    first = (counts.cumsum(0) - counts)[graph]
    score = label_scores[first + relations[:, 0]].double() * label_scores[first + relations[:, 1]] * probability
    order = (-score.view(torch.int64)).argsort(stable=True)  # doubles from 0 up order as their bits, which sort faster
    order = order[graph[order].argsort(stable=True)]
    rows = order[kept[order] | (_ranks(graph) < TOP)] if per_pair else order
    lengths = graph[rows].bincount(minlength=len(counts))
    return Ranking(
        box_starts=starts(counts.tolist()),
        boxes=boxes.numpy(),
        labels=labels.numpy(),
        label_scores=label_scores.numpy(),
        relation_starts=starts(lengths.tolist()),
        relations=relations[rows].int().numpy(),
        relation_scores=probability[rows].numpy(),
        best=best[rows].numpy(),
    )


def _best_of_pairs(pair: Tensor, probability: Tensor) -> Tensor:
    """[T] whether an entry is the first with the highest probability of its pair; `pair` is sorted."""
    highest = probability == torch.zeros_like(probability).scatter_reduce_(0, pair, probability, "amax")[pair]
    best = highest.clone()
    best[highest] = pair[highest].diff(prepend=pair.new_tensor([-1])) > 0
    return best


def _ranks(graph: Tensor) -> Tensor:
    """Each row's rank, from 0, among the rows of its graph; `graph` is sorted."""
    lengths = graph.bincount()
    return torch.arange(len(graph), device=graph.device) - (lengths.cumsum(0) - lengths)[graph]


def _probabilities(logs: Tensor) -> Tensor:
    """Through double precision, so that the last bit does not depend on the device or the kernel."""
    return logs.clamp(max=0).double().exp().float()


def _joined(scores: Sequence[tuple[Floats | None, int]]) -> Floats:
    parts = [np.ones(length) if values is None else values for values, length in scores]
    return np.abs(np.concatenate(parts, dtype=np.float32))  # -0.0 is a score of 0, but not by its bits
