"""The tables of one model in one task. Each caption says what was measured, and on what."""

from dataclasses import replace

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
LONG_NAMES = {"AP": "Triple AP", "entity_accuracy": "Entity accuracy", "mAP50": "Box mAP at IoU 0.5"}
NOISE = "* marks an interval without 0, so more than noise."
SEEN_TEST = "† Its pretrained networks may have seen this data's test images."
NEVER_BEAT_START = "‡ No epoch did better on val than the start, so the start is what is scored."


def tables_of(summary: TaskSummary) -> list[Table]:
    """One task's metrics, then their comparison and the published rows where those apply."""
    if not summary.intervals:
        return [_boxes_only(summary)]
    tables = [_main(summary), _comparison(summary), _published(summary) if summary.protocol.comparable else None]
    return [table for table in tables if table]


def heading(summary: TaskSummary) -> str:
    model = f"{TITLES[summary.task]} on {summary.protocol}. Model: {_described(summary.source)}."
    return " ".join([model, *caveats(summary.source)])


def caveats(source: Source) -> list[str]:
    """Sentences that must stand beside a source's metrics."""
    notes = [source.pretraining, *(f"Warning: {warning}" for warning in source.warnings)]
    notes += [SEEN_TEST * source.may_have_seen_test, NEVER_BEAT_START * source.never_beat_start]
    return [note.rstrip(".") + "." for note in notes if note]


def marks(*sources: Source) -> str:
    """What follows a model's name. `caveats` explains them."""
    return "†" * any(each.may_have_seen_test for each in sources) + "‡" * any(each.never_beat_start for each in sources)


def signed(gap: Difference) -> str:
    return f"{gap.difference:+z.1f} [{gap.low:+z.1f}, {gap.high:+z.1f}]{'*' if gap.beyond_noise else ''}"


def _described(source: Source) -> str:
    return f"{source.model}{marks(source)}; backbone: {source.backbone}; boxes: {source.boxes}"


def _main(summary: TaskSummary) -> Table:
    notes = [heading(summary), "Percent, with the 95% bootstrap interval over images."]
    for name, value in summary.metrics.items():
        if name not in summary.intervals and (name, summary.task) != ("entity_accuracy", Task.PREDCLS):
            notes.append(f"{LONG_NAMES.get(name, name)}: {value:.1f}.")
    if best := summary.threshold:
        notes.append(
            f"Suggested threshold: min_score={best.min_score:.3g}, which has the best F1 here "
            f"(precision {best.precision:.1f}, recall {best.recall:.1f})."
        )
    if "zR@50" not in summary.metrics:
        notes.append("No zero-shot recall (zR): no triple here is known to be absent from training.")
    if summary.missing or summary.empty:
        notes.append(f"Images scored 0: {summary.missing:,} missing, {summary.empty:,} with an empty graph.")
    cells = {name: f"{summary.metrics[name]:.1f} [{a:.1f}, {b:.1f}]" for name, (a, b) in summary.intervals.items()}
    return _by_family(" ".join(notes), cells)


def _boxes_only(summary: TaskSummary) -> Table:
    rows = [[LONG_NAMES.get(name, name), f"{value:.1f}"] for name, value in summary.metrics.items()]
    rows += [[f"AP50 of {name} ({of['boxes']:,} boxes)", f"{of['AP50']:.1f}"] for name, of in summary.per_label.items()]
    missing = f" Images scored 0: {summary.missing:,} missing." if summary.missing else ""
    caption = f"{heading(summary)} The split has no relation, so only its boxes are scored.{missing}"
    return Table(caption, ["Metric", "Percent"], rows)


def _comparison(summary: TaskSummary) -> Table | None:
    if not (comparison := summary.comparison):
        return None
    debias = f"; debias={comparison.other_debias:g}" if comparison.other_debias else ""
    notes = [heading(summary), f"Minus: {_described(comparison.other)}{debias}{'; tde=true' * comparison.other_tde}."]
    notes += [note for note in caveats(comparison.other) if note not in caveats(summary.source)]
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
