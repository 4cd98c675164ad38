"""The images that the report draws: random or chosen ones, and the worst."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from sgp.data.store import Store
from sgp.errors import SgpError, first_few
from sgp.evaluation.causes import RIGHT, Cause, Errors, Nodes
from sgp.evaluation.final_graph import AS_GIVEN, Calibration
from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.f1 import FinalMatches
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import TOP_DRAWN, Floats, Graphs, Ints, SceneGraph, Task

EXAMPLES, MAX_CHOSEN = 4, 100  # images
WORST = 2  # images for each cause of error
READABLE = 40  # random images have at most this many boxes and relations, where there is a choice


@dataclass(frozen=True)
class ExampleSettings:
    images: tuple[str | int, ...] = ()  # ids, in place of random images
    predicate: str | None = None  # draw only the relations that concern this predicate


@dataclass(frozen=True)
class Selection:
    """`ExampleSettings` as indices."""

    images: Sequence[int] = ()
    predicate: int | None = None
    worst: int = 0  # how many of each cause's worst images to keep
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
    task: Task = Task.SGDET
    calibration: Calibration = AS_GIVEN


@dataclass(frozen=True, eq=False)
class MarkedGraph:
    """A final graph, with what it missed. Each box and edge is "right", "false" or "missed"."""

    graph: SceneGraph  # box i is the node on true box i, or that box if it has none; the other nodes follow
    box_marks: list[str]  # [N]
    marks: list[str]  # [T] the edges by falling score, and then the missed ones
    causes: Ints  # [T] RIGHT for a right edge
    stand_ins: dict[int, int]  # for a true box without a node on it, a misplaced node
    surest: list[int]  # false nodes, as many as are worth drawing without an edge

    @classmethod
    def of(cls, graph: SceneGraph, example: Example) -> Self:
        truth = example.truth
        batch = Matcher(Graphs.of(truth.vocabulary, [truth]), np.array([0]), rank_graphs([graph]))
        matches = FinalMatches.of(batch, example.calibration)
        final, nodes, errors = matches.graphs.ranking, Nodes.of(matches, example.task), Errors.of(matches, example.task)

        by_score = np.argsort(-final.label_scores, kind="stable")
        on_a_box = by_score[np.isin(nodes.faults[by_score], (RIGHT, Cause.WRONG_LABEL))]
        objects, first = np.unique(nodes.objects[on_a_box], return_index=True)
        others = by_score[~np.isin(by_score, on_a_box[first])]
        rows = np.append(len(final.boxes) + np.arange(len(truth.boxes)), others)  # of the nodes, then the true boxes
        rows[objects] = on_a_box[first]
        numbers = np.argsort(rows)[: len(final.boxes)]
        is_right = np.append(nodes.faults, np.zeros(len(truth.boxes)))[rows] == RIGHT
        box_marks = np.select([rows >= len(final.boxes), is_right], ["missed", "right"], "false").tolist()

        missed, edges = truth.relations[errors.rows[errors.missed]], len(final.relations)
        causes = np.append(np.full(edges, RIGHT), errors.causes[errors.missed])
        causes[errors.rows[~errors.missed]] = errors.causes[~errors.missed]
        marks = np.where(causes[:edges] == RIGHT, "right", "false").tolist() + ["missed"] * len(missed)
        merged = replace(
            truth,
            boxes=np.vstack([final.boxes, truth.boxes])[rows],
            labels=np.append(final.labels, truth.labels)[rows],
            relations=np.vstack([np.column_stack([numbers[final.ends], final.relations[:, 2]]), missed]),
        )
        misplaced = others[nodes.faults[others] == Cause.MISPLACED_BOX][::-1]
        stand_ins = dict(zip(nodes.objects[misplaced].tolist(), numbers[misplaced].tolist(), strict=True))
        surest = numbers[others[: max(len(truth.boxes) // 2, TOP_DRAWN)]].tolist()
        return cls(merged, box_marks, marks, causes, stand_ins, surest)


def _random_images(store: Store, split: str, predicate: int | None, seed: int) -> list[int]:
    """Whatever their scores; first among images that have a file, and few enough boxes to read."""
    truth = store.split(split)
    owners = truth.relation_graph if predicate is None else truth.relation_graph[truth.relations[:, 2] == predicate]
    images = np.random.default_rng(seed).permutation(np.unique(owners) if len(owners) else len(truth))
    readable = (truth.box_counts >= 4) & (np.maximum(truth.box_counts, truth.relation_counts) <= READABLE)
    ordered = images[np.argsort(~readable[images], kind="stable")].tolist()
    with_file = list(islice((image for image in ordered if store.image_path(truth.files[image])), EXAMPLES))
    return with_file or ordered[:EXAMPLES]
