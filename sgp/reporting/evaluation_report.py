"""The evaluation report: one self-contained page."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import DiagnosticsCollector
from sgp.evaluation.evaluator import Result
from sgp.evaluation.metrics.average_precision import TripleAP
from sgp.evaluation.metrics.entity_accuracy import EntityAccuracy
from sgp.evaluation.metrics.recall import Recall
from sgp.evaluation.ranking import TOP
from sgp.evaluation.recalls import CONSTRAINED
from sgp.evaluation.saved import TaskSummary, per_predicate
from sgp.files import write_text
from sgp.graph import UNKNOWN, Floats, Graphs, Ints, Task
from sgp.reporting import charts
from sgp.reporting.cause_report import WORDS, Diagnosis
from sgp.reporting.drawing import data_uri
from sgp.reporting.drawing.content import select
from sgp.reporting.drawing.painting import paint
from sgp.reporting.example_charts import attention_map, errors_of, side_by_side
from sgp.reporting.pages import render
from sgp.reporting.tables import Table
from sgp.reporting.task_tables import TITLES, caveats, heading, tables_of

log = logging.getLogger(__name__)

CONFUSIONS, TOPIC_LABELS, TOPIC_IMAGES, MAX_TOPICS = 10, 6, 3, 24
MIN_SHARE = 0.01  # of a topic, for a label other than its likeliest to be named


@dataclass(frozen=True, eq=False)
class TaskDiagnostics:
    """One task's pass over a split."""

    result: Result
    collector: DiagnosticsCollector


def draw_examples(store: Store, collector: DiagnosticsCollector) -> dict[str, Figure]:
    """By caption: each image's truth, and then its predictions."""
    figures: dict[str, Figure] = {}
    for example in collector.examples:
        panels = side_by_side(example, _image(store, example.truth.file), collector.selection.predicate)
        figures |= {f"Image {example.truth.image_id}: {name}": figure for name, figure in panels.items()}
    return figures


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
            "task": of.task,
            "heading": heading(of),
            "diagnosis": Diagnosis.of(of),
            "tables": [_shortened(table, of) for table in tables_of(of) if table.header[0] != "Label"],
            "labels": _label_table(of, store),
            "details": _details(store, of, diagnostics[of.task], examples[of.task]) if of.task in diagnostics else None,
        }
        for of in reversed(summaries)  # the task that is given least comes first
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
        caveats=dict.fromkeys(note for of in summaries for note in caveats(replace(of.source, warnings=()))),
        words=WORDS,
        protocol=protocol,
        has_relations=len(truth.relations) > 0,
        sections=sections,
        context=context,
        topics=topics,
        max_bars=charts.MAX_BARS,
    )
    write_text(path, page)


def _shortened(table: Table, summary: TaskSummary) -> Table:
    """A page says once what was scored, and with which caveats."""
    caption = table.caption
    for repeated in (heading(summary), *caveats(summary.source)):
        caption = caption.replace(repeated, "")
    return replace(table, caption=caption.strip())


def _label_table(summary: TaskSummary, store: Store) -> Table | None:
    """The weakest label first."""
    if not summary.per_label:
        return None
    train = store.splits.get("train")
    trained = [dict(zip(store.vocabulary.labels, train.label_counts, strict=True))] if train else []
    names = [name for name in ("AP50", "F1", "precision", "recall") if name in next(iter(summary.per_label.values()))]
    rows = [
        [label, *(f"{counts[label]:,}" for counts in trained), f"{row['boxes']:,}"]
        + ["-" if row[name] is None else f"{row[name]:.1f}" for name in names]
        for label, row in sorted(summary.per_label.items(), key=lambda item: [item[1][name] or 0 for name in names])
    ]
    caption = "In percent, the weakest first. " + "AP50 is of all boxes; " * ("AP50" in names)
    caption += "F1, precision and recall are of the final graph's nodes."
    return Table(caption, ["Label", *["Training boxes"] * len(trained), "Boxes here", *names], rows)


def _predicate_table(rows: Mapping[str, Mapping[str, Any]]) -> Table:
    """From `saved.per_predicate`."""
    names = [name for name in next(iter(rows.values())) if "@" in name]
    cells = [
        [name, row["group"] or "", f"{row['relations']:,}", *(f"{row[key]:.1f}" for key in names)]
        for name, row in sorted(rows.items(), key=lambda item: -item[1]["relations"])
        if row["relations"]
    ]
    caption = "Percent; R has the graph constraint and ng-R does not."
    return Table(caption, ["Predicate", "Group", "True relations", *names], cells, words=2)


def _details(
    store: Store, summary: TaskSummary, diagnostics: TaskDiagnostics, examples: Mapping[str, Figure]
) -> dict[str, Any]:
    result, collector, vocabulary = diagnostics.result, diagnostics.collector, store.vocabulary
    attended = [example for example in collector.examples if example.attention is not None]
    figures: dict[str, Figure] = {}
    predicate, predicate_table = collector.selection.predicate, None
    if result.recalls:
        predicates = per_predicate(result.recalls, vocabulary)
        predicate_table = _predicate_table(predicates)
        figures["against_k"] = charts.recall_against_k(result.recalls)
        figures["per_predicate"] = charts.recall_per_predicate(predicates)
        if len((precision := result.of(TripleAP).curve()).scores):
            figures["precision"] = charts.precision_against_recall(precision, summary.threshold)
    if curve := {t: evaluator.result().metrics for t, evaluator in collector.curve.items()}:
        figures["curve"] = charts.debias_curve(curve, summary.protocol.debias)
    if attended:
        figures["attention_per_label"] = charts.attention_per_label(collector.attention, vocabulary.labels)
    return {
        "charts": _embedded(figures),
        "examples": _embedded(examples),
        "worst": {
            cause: _embedded(
                {e.truth.image_id: errors_of(cause, e, _image(store, e.truth.file), predicate) for e in of}
            )
            for cause, of in collector.worst.items()
        },
        "attention": _embedded({e.truth.image_id: attention_map(e, _image(store, e.truth.file)) for e in attended}),
        "panels": 3 if any(example.baseline for example in collector.examples) else 2,
        "random": collector.selection.random,
        "predicate": None if predicate is None else vocabulary.predicates[predicate],
        "predicate_table": predicate_table,
        "confusions": [table for table in _confusions(result) if table.rows],
    }


def _embedded(figures: Mapping[str, Figure]) -> dict[str, str]:
    return {name: data_uri(figure) for name, figure in figures.items()}


def _confusions(result: Result) -> Iterator[Table]:
    """The commonest wrong predicates, and the commonest wrong labels."""
    truth, columns = result.truth, ["Predicted", "Times", "Share of the true"]
    if result.recalls:
        predicted = result.of(Recall).predicted_predicates
        missed = (result.recalls.ranks[0, CONSTRAINED] >= TOP) & (predicted > 0)
        rows = _commonest(truth.relations[:, 2], predicted, missed, truth.vocabulary.predicates)
        what = f"true relations whose ends are in the constrained top {TOP}, but only with another predicate"
        yield Table(f"Predicates: {what}.", ["True predicate", *columns], rows, words=2)
    if result.task != Task.SGDET:
        labels = result.of(EntityAccuracy).predicted_labels
        rows = _commonest(truth.labels, labels, (labels != truth.labels) & (labels != UNKNOWN), truth.vocabulary.labels)
        yield Table("Labels of the annotated boxes.", ["True label", *columns], rows, words=2)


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
                paint(ax, replace(select(truth[image], None), arrows=()), truth[image], None)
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
