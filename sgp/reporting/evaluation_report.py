"""The evaluation report: one self-contained page."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import DiagnosticsCollector
from sgp.evaluation.evaluator import Result
from sgp.evaluation.examples import MAX_ARROWS, Example
from sgp.evaluation.metrics.average_precision import TripleAP
from sgp.evaluation.metrics.entity_accuracy import EntityAccuracy
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.ranking import TOP
from sgp.evaluation.recalls import CONSTRAINED
from sgp.evaluation.saved import TaskSummary, per_predicate
from sgp.files import write_text
from sgp.graph import UNKNOWN, Floats, Graphs, Ints, Task
from sgp.reporting import charts
from sgp.reporting.drawing import data_uri, draw_boxes
from sgp.reporting.example_charts import attention_map, side_by_side
from sgp.reporting.pages import render
from sgp.reporting.tables import Table
from sgp.reporting.task_tables import TITLES, heading, tables_of

log = logging.getLogger(__name__)

CONFUSIONS, TOPIC_LABELS, TOPIC_IMAGES, MAX_TOPICS = 10, 6, 3, 24
MIN_SHARE = 0.01  # of a topic, for a label other than its likeliest to be named


@dataclass(frozen=True, eq=False)
class TaskDiagnostics:
    """One task's pass over a split."""

    result: Result
    collector: DiagnosticsCollector


def draw_examples(store: Store, collector: DiagnosticsCollector, examples: Sequence[Example]) -> dict[str, Figure]:
    """By image id."""
    task, predicate = collector.task, collector.selection.predicate
    return {
        example.truth.image_id: side_by_side(example, _image(store, example.truth.file), task, predicate)
        for example in examples
    }


def write_report(
    path: Path,
    store: Store,
    summaries: Sequence[TaskSummary],
    diagnostics: Mapping[Task, TaskDiagnostics],
    examples: Mapping[Task, Mapping[str, Figure]],
    model_diagnostics: Mapping[str, Floats],
) -> None:
    """Tables for all of `summaries`, and plots for the tasks that have `diagnostics`."""
    protocol, labels = summaries[0].protocol, store.vocabulary.labels
    truth = store.split(protocol.split)
    sections = [
        {
            "title": TITLES[of.task],
            "tables": tables_of(of),
            "details": _details(store, of, diagnostics[of.task], examples[of.task]) if of.task in diagnostics else None,
        }
        for of in summaries
    ]
    context, topics = None, []
    if "context" in model_diagnostics:
        counts = np.bincount(truth.labels, minlength=len(labels)).astype(float)
        context = data_uri(charts.context_matrix(model_diagnostics["context"], labels, counts))
    if mixtures := next(iter(diagnostics.values())).collector.topics:
        topics = _topics(store, truth, model_diagnostics["topics"], mixtures)
    models = ", ".join(dict.fromkeys(of.source.model for of in summaries))
    page = render(
        "evaluation.html",
        models=models,
        warnings=dict.fromkeys(warning for of in summaries for warning in of.source.warnings),
        protocol=protocol,
        sections=sections,
        context=context,
        topics=topics,
        max_arrows=MAX_ARROWS,
        max_bars=charts.MAX_BARS,
    )
    write_text(path, page)


def _predicate_table(summary: TaskSummary, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """From `saved.per_predicate`."""
    names = [name for name in next(iter(rows.values())) if "@" in name]
    cells = [
        [name, row["group"] or "", f"{row['relations']:,}", *(f"{row[key]:.1f}" for key in names)]
        for name, row in sorted(rows.items(), key=lambda item: -item[1]["relations"])
        if row["relations"]
    ]
    caption = f"{heading(summary)} Percent; R has the graph constraint and ng-R does not."
    return Table(caption, ["Predicate", "Group", "True relations", *names], cells, words=2)


def _details(
    store: Store, summary: TaskSummary, diagnostics: TaskDiagnostics, examples: Mapping[str, Figure]
) -> dict[str, Any]:
    result, collector, vocabulary = diagnostics.result, diagnostics.collector, store.vocabulary
    predicates = per_predicate(result.recalls, vocabulary)
    curve = {t: evaluator.result().metrics for t, evaluator in collector.curve.items()}
    attended = [example for example in collector.examples if example.attention is not None]
    precision, predicate = result.of(TripleAP).curve(), collector.selection.predicate
    worst = draw_examples(store, collector, collector.worst)
    return {
        "precision": data_uri(charts.precision_against_recall(precision, summary.threshold))
        if len(precision.scores)
        else None,
        "worst": {image_id: data_uri(figure) for image_id, figure in worst.items()},
        "random": collector.selection.random,
        "predicate": None if predicate is None else vocabulary.predicates[predicate],
        "against_k": data_uri(charts.recall_against_k(result.recalls)),
        "curve": data_uri(charts.debias_curve(curve, summary.protocol.debias)) if curve else None,
        "per_predicate": data_uri(charts.recall_per_predicate(predicates)),
        "predicate_table": _predicate_table(summary, predicates),
        "confusions": [table for table in _confusions(summary, result, collector.truth) if table.rows],
        "examples": {image_id: data_uri(figure) for image_id, figure in examples.items()},
        "attention": {
            example.truth.image_id: data_uri(attention_map(example, _image(store, example.truth.file)))
            for example in attended
        },
        "attention_per_label": (
            data_uri(charts.attention_per_label(collector.attention, vocabulary.labels)) if attended else None
        ),
    }


def _confusions(summary: TaskSummary, result: Result, truth: Graphs) -> list[Table]:
    """The commonest wrong predicates, and the commonest wrong labels."""
    missed = (result.recalls.ranks[0, CONSTRAINED] >= TOP) & (result.of(Recall).predicted_predicates > 0)
    labels = truth.labels if result.task == Task.SGDET else result.of(EntityAccuracy).predicted_labels
    mislabelled = (labels != truth.labels) & (labels != UNKNOWN)
    return [
        Table(
            f"Predicates: true relations whose ends are in the constrained top {TOP}, but only with another predicate. "
            + heading(summary),
            ["True predicate", "Predicted", "Times", "Share of the true"],
            _commonest(
                truth.relations[:, 2], result.of(Recall).predicted_predicates, missed, truth.vocabulary.predicates
            ),
            words=2,
        ),
        Table(
            f"Labels of the annotated boxes. {heading(summary)}",
            ["True label", "Predicted", "Times", "Share of the true"],
            _commonest(truth.labels, labels, mislabelled, truth.vocabulary.labels),
            words=2,
        ),
    ]


def _commonest(true: Ints, predicted: Ints, wrong: Any, names: Sequence[str]) -> list[list[str]]:
    totals = np.bincount(true)
    pairs = Counter(zip(true[wrong].tolist(), predicted[wrong].tolist(), strict=True)).most_common(CONFUSIONS)
    return [[names[a], names[b], f"{count:,}", f"{count / totals[a]:.0%}"] for (a, b), count in pairs]


def _topics(store: Store, truth: Graphs, words: Floats, mixtures: Mapping[int, Floats]) -> list[dict[str, Any]]:
    """From P(label | topic) [K, C] and each image's P(topic) [K]: the heaviest topics, with labels and images."""
    images, shares = np.array(list(mixtures)), np.stack(list(mixtures.values()))
    topics = []
    for topic in np.argsort(-shares.mean(0), kind="stable")[:MAX_TOPICS]:
        likeliest = np.argsort(-words[topic], kind="stable")[:TOPIC_LABELS]
        likeliest = likeliest[: max((words[topic] >= MIN_SHARE).sum(), 1)]
        typical = images[np.argsort(-shares[:, topic], kind="stable")[:TOPIC_IMAGES]]
        figure = Figure((2.4 * TOPIC_IMAGES, 1.9))
        for index, image in enumerate(typical):
            ax = figure.add_axes(((index + 0.02) / TOPIC_IMAGES, 0.02, 0.96 / TOPIC_IMAGES, 0.96))
            if pixels := _image(store, truth.files[image]):
                pixels.thumbnail((320, 320))
                ax.imshow(np.asarray(pixels))
                ax.set_axis_off()
            else:
                draw_boxes(ax, truth[image])
        topics.append(
            {
                "share": float(shares[:, topic].mean()),
                "labels": {store.vocabulary.labels[label]: float(words[topic, label]) for label in likeliest},
                "image_ids": [truth.image_ids[image] for image in typical],
                "drawing": data_uri(figure),
            }
        )
    return topics


def _image(store: Store, file: str) -> Image | None:
    """If the file is damaged, its boxes are drawn on a blank frame."""
    try:
        return store.image(file)
    except SgpError as error:
        log.warning("%s", error)
        return None
