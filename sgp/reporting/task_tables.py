"""The tables of one model in one task. Each caption says what was measured, and on what."""

import re
from collections.abc import Mapping
from dataclasses import replace

from sgp.evaluation.metrics.f1 import ClassMetrics
from sgp.evaluation.recalls import KS, Difference
from sgp.evaluation.saved import ANNOTATED_BOXES, Source, TaskSummary
from sgp.graph import Task
from sgp.reporting.published import PUBLISHED
from sgp.reporting.tables import Table

TITLES = {Task.PREDCLS: "PredCls", Task.SGCLS: "SGCls", Task.SGDET: "SGDet"}
MEANINGS = {
    "R": "recall",
    "mR": "mean recall",
    "head-mR": "common classes",
    "body-mR": "middle classes",
    "tail-mR": "rare classes",
    "zR": "zero-shot",
    "F": "F1 of R and mR",
    "A": "pair accuracy",
}
OTHER_MEANINGS = {
    "precision": "final edges that are right",
    "recall": "true edges that are in the final graph",
    "F1": "of that precision and recall",
    "node-F1": "the same for nodes",
    "exact": "images whose final graph is the true one",
    "AP": "triple AP, over all thresholds",
    "entity_accuracy": "annotated boxes with the right label",
    "mAP50": "box mAP at IoU 0.5",
}
PERCENT = "Percent, with the 95% bootstrap interval over images."
INCOMPLETE = "Recall comes first: these annotations are incomplete, so precision and F1 count many true edges as false."
NOISE = "* marks an interval without 0."
SEEN_TEST = "† Its pretrained networks may have seen this data's test images."
NEVER_BEAT_START = "‡ No epoch did better on val than the start, so the start is what is scored."


def tables_of(summary: TaskSummary) -> list[Table]:
    """One task's metrics, then their comparison and the published rows where those apply."""
    if "R@50" not in summary.metrics:
        final = _final(summary, "The split has no relation, so only its boxes are scored.")
        return [_with_caveats(final, summary), *_per_label(summary)]
    pair = [_final(summary), _recalls(summary)]
    first, second = reversed(pair) if summary.protocol.incomplete else pair
    published = _published(summary) if summary.protocol.comparable else None
    return [table for table in (_with_caveats(first, summary), second, _comparison(summary), published) if table]


def class_tables(summary: TaskSummary) -> list[Table]:
    """The final graph's metrics by predicate and by label, which are too long for a terminal."""
    if "R@50" not in summary.metrics:
        return []
    rows = {name: row for name, row in summary.per_predicate.items() if row["F1"] is not None}
    return [*_by_class(summary, "Predicate", "edges", rows), *_per_label(summary)]


def heading(summary: TaskSummary) -> str:
    return f"{TITLES[summary.task]} on {summary.protocol}. Model: {_described(summary.source)}."


def caveats(source: Source) -> list[str]:
    """Sentences that must stand beside a source's metrics."""
    notes = [
        *re.split(r"(?<=\.) (?=The )", source.pretraining),
        *(f"Warning: {warning}" for warning in source.warnings),
    ]
    notes += [SEEN_TEST * source.may_have_seen_test, NEVER_BEAT_START * source.never_beat_start]
    return [note.rstrip(".") + "." for note in notes if note]


def marks(*sources: Source) -> str:
    """What follows a model's name. `caveats` explains them."""
    return "†" * any(each.may_have_seen_test for each in sources) + "‡" * any(each.never_beat_start for each in sources)


def signed(gap: Difference) -> str:
    return f"{gap.difference:+z.1f} [{gap.low:+z.1f}, {gap.high:+z.1f}]{'*' if gap.beyond_noise else ''}"


def _described(source: Source) -> str:
    return f"{source.model}{marks(source)}; backbone: {source.backbone}; boxes: {source.boxes}"


def _with_caveats(table: Table, summary: TaskSummary) -> Table:
    """They stand once, with a task's first table."""
    notes = [table.caption, *caveats(summary.source)]
    if summary.missing or summary.empty:
        notes.append(f"Images scored 0: {summary.missing:,} missing, {summary.empty:,} with an empty graph.")
    return replace(table, caption=" ".join(notes), title="")


def _cell(summary: TaskSummary, name: str) -> str:
    interval = " [{:.1f}, {:.1f}]".format(*summary.intervals[name]) if name in summary.intervals else ""
    return f"{summary.metrics[name]:.1f}{interval}"


def _final(summary: TaskSummary, *notes: str) -> Table:
    """With every other metric that is not a recall at K."""
    trivial = ("entity_accuracy", "node-F1") if summary.task == Task.PREDCLS else ()
    names = [
        name for name in summary.metrics if name not in trivial and not ("@" in name and name in summary.intervals)
    ]
    rows = [[name, OTHER_MEANINGS.get(name, ""), _cell(summary, name)] for name in names]
    if final := summary.final:
        if final.calibration_error is not None and "F1" in names:
            rows.append(["calibration error", "gap between scores and precision", f"{final.calibration_error:.1f}"])
        nodes = f"nodes from {final.min_node_score:g}" if final.min_node_score else "every box"
        edges = f"edges from min_score={final.min_score:g}" if final.min_score else "every relation"
        scores = "scores that are calibrated on val" if final.calibrated else "raw scores"
        notes += (f"The final graph has {nodes}{f' and {edges}' * ('F1' in names)}, on {scores}.",)
    if best := summary.threshold:
        notes += (
            f"Among raw scores, min_score={best.min_score:.3g} has the best F1 here "
            f"(precision {best.precision:.1f}, recall {best.recall:.1f}).",
        )
    caption = " ".join([heading(summary), *notes, PERCENT])
    return Table(caption, ["Metric", "Meaning", "Percent"], rows, words=2, title="The final graph")


def _recalls(summary: TaskSummary) -> Table:
    notes = [heading(summary), *[INCOMPLETE] * summary.protocol.incomplete, "All pairs are ranked.", PERCENT]
    if "zR@50" not in summary.metrics:
        notes.append("No zero-shot recall (zR): no triple here is known to be absent from training.")
    cells = {name: _cell(summary, name) for name in summary.intervals}
    return replace(_by_family(" ".join(notes), cells), title="Recall")


def _per_label(summary: TaskSummary) -> list[Table]:
    return _by_class(summary, "Label", "nodes", summary.per_label)


def _by_class(summary: TaskSummary, kind: str, items: str, rows: Mapping[str, ClassMetrics]) -> list[Table]:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1f}"

    if not rows:
        return []
    caption = f"{heading(summary)} The final graph's {items}, by {kind.lower()}. Rates are in percent."
    cells = [[name, *map(cell, row.values())] for name, row in rows.items()]
    return [Table(caption, [kind, *next(iter(rows.values()))], cells, title=f"By {kind.lower()}")]


def _comparison(summary: TaskSummary) -> Table | None:
    if not (comparison := summary.comparison):
        return None
    debias = f"; debias={comparison.other_debias:g}" if comparison.other_debias else ""
    notes = [heading(summary), f"Minus: {_described(comparison.other)}{debias}{'; tde=true' * comparison.other_tde}."]
    notes += [note for note in caveats(comparison.other) if note not in caveats(summary.source)]
    notes += [f"{NEVER_BEAT_START} An untrained refiner is its baseline."] * summary.source.never_beat_start
    notes.append(f"Points, with the 95% paired bootstrap interval over images; {NOISE}")
    cells = {name: signed(gap) for name, gap in comparison.differences.items()}
    return replace(_by_family(" ".join(notes), cells), title=f"Difference from {comparison.other.model}")


def _by_family(caption: str, cells: dict[str, str]) -> Table:
    rows = [
        [family, meaning, "no" if prefix else "yes", *(cells[f"{family}@{k}"] for k in KS)]
        for name, meaning in MEANINGS.items()
        for prefix in ("", "ng-")
        if f"{(family := prefix + name)}@{KS[0]}" in cells
    ]
    return Table(caption, ["Metric", "Meaning", "Graph constraint", *(f"@{k}" for k in KS)], rows, words=3)


def _published(summary: TaskSummary) -> Table:
    names = [f"{family}@{k}" for family in ("R", "ng-R", "mR") for k in (50, 100)]
    source, task = summary.source, summary.task
    measured = [f"{summary.metrics[name]:.1f}" for name in names]
    rows = [[source.model + marks(source), "measured here", source.backbone, source.boxes, *measured]]
    citations: dict[str, int] = {}
    for row in PUBLISHED:
        if values := row.metrics(task):
            origin = f"published ({citations.setdefault(row.citation, len(citations) + 1)})"
            boxes = "its Faster R-CNN" if task == Task.SGDET else ANNOTATED_BOXES
            rows.append([row.model, origin, row.backbone, boxes, *(str(values.get(name, "")) for name in names)])
    caption = (
        f"{TITLES[task]} on {summary.protocol}, beside published results, in percent. R and mR have the graph "
        "constraint and ng-R does not. The published backbones were trained as detectors on VG150, so a gap between "
        "backbones says little about the models."
    )
    caption = " ".join([caption, *caveats(source), *(f"({n}) {text}." for text, n in citations.items())])
    return Table(caption, ["Model", "Origin", "Backbone", "Boxes", *names], rows, words=4, title="Published results")
