"""The images that the report draws: random or chosen ones, and the worst."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.evaluation.matching import MIN_IOU, MISSED, Matcher, iou
from sgp.evaluation.ranking import TOP, rank_graphs
from sgp.graph import TOP_DRAWN, Floats, Graphs, Ints, SceneGraph

EXAMPLES, WORST, MAX_CHOSEN = 4, 3, 100  # images
READABLE = 40  # random images have at most this many boxes and relations, where there is a choice
RECALL_AT = 50


@dataclass(frozen=True)
class ExampleSettings:
    images: tuple[str | int, ...] = ()  # ids, in place of random images
    predicate: str | None = None  # draw only the relations that concern this predicate


@dataclass(frozen=True)
class Selection:
    """`ExampleSettings` as indices."""

    images: Sequence[int] = ()
    predicate: int | None = None
    worst: int = 0  # how many of the worst images to keep
    random: bool = False  # whether `images` were drawn at random

    @classmethod
    def of(cls, settings: ExampleSettings, store: Store, split: str, seed: int) -> Self:
        truth, predicate = store.split(split), None
        if settings.predicate is not None:
            present = [store.vocabulary.predicates[index] for index in np.unique(truth.relations[:, 2])]
            if settings.predicate not in present:
                raise SgpError(
                    f"examples.predicate={settings.predicate} is in no relation of the {split} split, which has: "
                    f"{first_few(present, 20)}"
                )
            predicate = store.vocabulary.predicate_index[settings.predicate]
        if len(settings.images) > MAX_CHOSEN:
            raise SgpError(f"examples.images has {len(settings.images)} ids, past the limit of {MAX_CHOSEN}")
        index = {image_id: position for position, image_id in enumerate(truth.image_ids)}
        if unknown := [image_id for image_id in settings.images if str(image_id) not in index]:
            raise SgpError(
                f"examples.images: {first_few(unknown)} not found in the {split} split, whose ids are "
                f"{first_few(index, 3)}"
            )
        chosen = [index[str(image_id)] for image_id in settings.images]
        return cls(chosen or _random_images(store, split, predicate, seed), predicate, WORST, random=not chosen)


@dataclass(frozen=True, eq=False)
class Example:
    truth: SceneGraph
    model: SceneGraph
    baseline: SceneGraph | None
    attention: Floats | None  # [N, N] what each subject (row) pays to each object


@dataclass(frozen=True, eq=False)
class MarkedGraph:
    """The part of a prediction that the report draws, with what it missed. Each is "right", "false" or "missed"."""

    graph: SceneGraph  # box i is the match of true box i, or that box if it has none; the other predicted boxes follow
    box_marks: list[str]  # [N]
    marks: list[str]  # [T]
    recall: float | None  # the whole prediction's R@50; None if the image has no true relation

    @classmethod
    def of(cls, graph: SceneGraph, truth: SceneGraph, predicate: int | None = None) -> Self:
        """As many relations as `truth` has. Given a `predicate`: the predictions on its true pairs, and those of it."""
        batch = Matcher(Graphs.of(truth.vocabulary, [truth]), np.array([0]), rank_graphs([graph]))
        ranking, entries = batch.ranking, np.flatnonzero(batch.constrained_ranks < TOP)
        matches = batch.matches(entries)
        if predicate is None:
            entries = entries[: len(truth.relations) or TOP_DRAWN]
        else:
            on_true_pairs = matches.entries[
                (matches.overlap >= MIN_IOU) & (truth.relations[matches.rows, 2] == predicate)
            ]
            others = np.setdiff1d(entries[ranking.relations[entries, 2] == predicate], on_true_pairs)
            entries = np.concatenate([np.unique(on_true_pairs), others[:TOP_DRAWN]])
        hits = matches.where(matches.hit & np.isin(matches.entries, entries))
        missed = np.unique(np.delete(truth.relations, hits.rows, axis=0), axis=0)
        missed = missed if predicate is None else missed[missed[:, 2] == predicate]
        marks = np.where(np.isin(entries, hits.entries), "right", "false").tolist() + ["missed"] * len(missed)

        relations = ranking.relations[entries]
        numbers = _numbers(graph, truth, relations[:, :2])
        relations[:, :2] = numbers[relations[:, :2]]
        rows = len(graph.boxes) + np.arange(max(len(truth.boxes), numbers.max(initial=-1) + 1))
        rows[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)  # of the predicted boxes, then the true ones
        boxes, labels = np.vstack([graph.boxes, truth.boxes])[rows], np.append(graph.labels, truth.labels)[rows]
        box_marks = np.full(len(rows), "false", object)
        box_marks[np.flatnonzero(labels[: len(truth.labels)] == truth.labels)] = "right"
        box_marks[rows >= len(graph.boxes)] = "missed"
        recall = image_recalls(batch, predicate)[0, 0]
        merged = replace(truth, boxes=boxes, labels=labels, relations=np.vstack([relations, missed]))
        return cls(merged, box_marks.tolist(), marks, None if np.isnan(recall) else float(recall))


def _numbers(graph: SceneGraph, truth: SceneGraph, ends: Ints) -> Ints:
    """[N] for each predicted box: the index of the true box that it matches, a later number, or -1 if it is not drawn.

    The boxes at the `ends` of arrows are drawn. Without true relations, so are as many of the surest as are true.
    """
    count, true_count = len(graph.boxes), len(truth.boxes)
    if np.array_equal(graph.boxes, truth.boxes):
        return np.arange(count)
    drawn, overlap = np.isin(np.arange(count), ends), iou(graph.boxes[:, None], truth.boxes)
    if not len(truth.relations):
        scores = np.ones(count) if graph.label_scores is None else graph.label_scores
        drawn[np.argsort(-scores, kind="stable")[:true_count]] = True
        overlap[~drawn] = 0
    fit = (overlap >= MIN_IOU) * (overlap + (graph.labels[:, None] == truth.labels) + 2 * drawn[:, None])
    rows, columns = linear_sum_assignment(fit, maximize=True)
    numbers = np.full(count, -1)
    numbers[rows] = np.where(fit[rows, columns] > 0, columns, -1)
    unmatched = drawn & (numbers < 0)
    numbers[unmatched] = true_count + np.arange(unmatched.sum())
    return numbers


def image_recalls(batch: Matcher, predicate: int | None) -> Floats:
    """[G, 2] each image's R@50, and its recall at as many entries as it has true relations.

    Given a `predicate`, only its relations are to be found. NaN where there is nothing to find.
    """
    truth, ranks, (graph, rows) = batch.truth, batch.constrained_ranks, batch.true_rows
    matches = batch.matches(np.flatnonzero(ranks < TOP))
    found_at = np.full(len(truth.relations), MISSED, np.int16)
    np.minimum.at(found_at, matches.rows[matches.hit], ranks[matches.entries[matches.hit]])
    if predicate is not None:
        graph, rows = (column[truth.relations[rows, 2] == predicate] for column in (graph, rows))
    limits = RECALL_AT, truth.relation_counts[batch.images[graph]]
    found = np.column_stack([np.bincount(graph, found_at[rows] < k, len(batch.images)) for k in limits])
    totals = np.bincount(graph, minlength=len(batch.images))[:, None]
    return np.where(totals > 0, 100 * found / totals.clip(min=1), np.nan)


def _random_images(store: Store, split: str, predicate: int | None, seed: int) -> list[int]:
    """Whatever their scores; first among images that have a file, and few enough boxes to read."""
    truth = store.split(split)
    owners = truth.relation_graph if predicate is None else truth.relation_graph[truth.relations[:, 2] == predicate]
    images = np.random.default_rng(seed).permutation(np.unique(owners) if len(owners) else len(truth))
    readable = (truth.box_counts >= 4) & (np.maximum(truth.box_counts, truth.relation_counts) <= READABLE)
    ordered = images[np.argsort(~readable[images], kind="stable")].tolist()
    with_file = list(islice((image for image in ordered if store.image_path(truth.files[image])), EXAMPLES))
    return with_file or ordered[:EXAMPLES]
