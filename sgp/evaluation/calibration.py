"""Choosing a task's `Calibration` on the val split. That may be a few dozen images, so little is left free."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy  # it imports each part on first use
from numpy.typing import NDArray
from scipy.special import expit

from sgp.evaluation.final_graph import Calibration, Platt, logits, overlapping_boxes
from sgp.evaluation.matching import MIN_IOU, UNMATCHED, Matcher
from sgp.evaluation.metrics.f1 import FinalMatches
from sgp.graph import Floats, Graphs, Ints, Task

# The standard deviations of normal priors around the raw scores. The last shrinks the offsets of rare classes.
SLOPE_PRIOR, BIAS_PRIOR, OFFSET_PRIOR = 1.0, 2.0, 0.5
MIN_SLOPE = 0.05  # a higher score never becomes a lower one
CANDIDATES = 10  # for each true node or edge; the far more that score lower should not decide the fit
OVERLAPPING_SHARE = 0.1  # of the rarer label's boxes, less two standard deviations, makes an overlap very common


def fit_calibration(batches: Sequence[Matcher], task: Task, train: Graphs) -> Calibration:
    """From the rankings of a whole split. Only in SGDet are boxes left out, since elsewhere they are given."""
    truth = batches[0].truth
    calibration = one_node_per_object(train) if task == Task.SGDET else Calibration()
    if task != Task.PREDCLS:
        scores, labels, right = _joined(_nodes(batches, calibration))
        nodes = _platt(scores, labels, right, np.ones(len(scores)), truth.vocabulary.labels, len(truth.boxes))
        least = _threshold(nodes(scores, labels, truth.vocabulary.labels), right, len(truth.boxes))
        calibration = replace(calibration, nodes=nodes, min_node_score=least if task == Task.SGDET else 0)

    true_edges = int(truth.distinct_relations.sum())
    scores, predicates, right, ends = _joined(_edges(batches, replace(calibration, one_per_pair=False)))
    edges = _platt(scores, predicates, right, ends, truth.vocabulary.predicates, true_edges)
    scores, _, right, ends = _joined(_edges(batches, calibration := replace(calibration, edges=edges)))
    return replace(calibration, min_score=_threshold(scores * ends, right, true_edges))


def one_node_per_object(train: Graphs) -> Calibration:
    """Two labels overlap as two objects if such boxes are mostly related, as a shirt is to its wearer, or very common.

    Synonyms overlap too, where annotators named one object twice, but they are neither.
    """
    names, boxes, key = train.vocabulary.labels, np.array(train.label_counts), np.array([len(train.boxes), 1])
    rows = overlapping_boxes(train.box_starts, train.boxes, MIN_IOU)
    pairs, pair, counts = np.unique(np.sort(train.labels[rows]), axis=0, return_inverse=True, return_counts=True)
    related = np.bincount(pair.ravel(), np.isin(rows @ key, np.sort(train.relation_ends) @ key), len(pairs))
    is_common = counts - 2 * np.sqrt(counts) >= OVERLAPPING_SHARE * boxes[pairs].min(1)
    usual = pairs[is_common | (related >= np.maximum(counts / 2, 2))]
    return Calibration(max_overlap=MIN_IOU, overlapping=tuple((names[a], names[b]) for a, b in usual.tolist()))


def _nodes(batches: Sequence[Matcher], calibration: Calibration) -> Iterator[tuple[np.ndarray, ...]]:
    """Each node's score and label, and whether it is right."""
    for matches in (FinalMatches.of(batch, calibration.with_min_score(1)) for batch in batches):
        yield matches.graphs.ranking.label_scores, matches.graphs.ranking.labels, matches.nodes != UNMATCHED


def _edges(batches: Sequence[Matcher], calibration: Calibration) -> Iterator[tuple[np.ndarray, ...]]:
    """Each edge's relation score and predicate, whether it is right, and the product of its nodes' scores.

    As in training, an image without any relation says nothing about edges.
    """
    for batch in batches:
        final = (matches := FinalMatches.of(batch, calibration)).graphs.ranking
        is_known = (batch.truth.relation_counts[batch.images] > 0)[final.relation_graph]
        ends = final.label_scores[final.ends].prod(1, dtype=np.float64)
        columns = final.relation_scores, final.relations[:, 2], matches.edges != UNMATCHED, ends
        yield tuple(column[is_known] for column in columns)


def _joined(parts: Iterator[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _platt(
    scores: Floats, classes: Ints, right: NDArray[np.bool_], factor: Floats, names: Sequence[str], true: int
) -> Platt:
    """The likeliest scaling, if each candidate is right with the probability `factor` x its scaled score."""
    products = scores * factor
    rows = products >= np.sort(products)[-CANDIDATES * max(true, 1) :].min(initial=1)
    raw, classes, right, factor = logits(scores[rows]), classes[rows], right[rows], factor[rows]
    mean = np.append(1.0, np.zeros(len(names) + 1))
    spread = np.array([SLOPE_PRIOR, BIAS_PRIOR, *[OFFSET_PRIOR] * len(names)])

    def loss(weights: Floats) -> tuple[float, Floats]:
        scaled = expit(weights[0] * raw + weights[1] + weights[2:][classes])
        chance = (factor * scaled).clip(1e-12, 1 - 1e-12)
        slopes = (1 - scaled) * np.where(right, -1, chance / (1 - chance))  # of the loss, by the scaled logit
        gradient = np.concatenate([[slopes @ raw, slopes.sum()], np.bincount(classes, slopes, len(names))])
        away = (weights - mean) / spread
        return away @ away / 2 - np.log(np.where(right, chance, 1 - chance)).sum(), gradient + away / spread

    bounds = [(MIN_SLOPE, None), *[(None, None)] * (len(names) + 1)]
    slope, bias, *offsets = (
        scipy.optimize.minimize(loss, mean, jac=True, method="L-BFGS-B", bounds=bounds).x.round(3).tolist()
    )
    return Platt(slope, bias, {name: offset for name, offset in zip(names, offsets, strict=True) if offset})


def _threshold(scores: Floats, right: NDArray[np.bool_], true: int) -> float:
    """Half the best F1, which is the best threshold for calibrated scores (Lipton et al., 2014).

    On a small split, the height of F1's peak varies far less than its place.
    """
    if not right.any():
        return 0.5
    found = right[np.argsort(-scores, kind="stable")].cumsum()
    return float(f"{(found / (np.arange(1, len(found) + 1) + true)).max():.2g}")
