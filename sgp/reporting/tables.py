"""Tables that say what their figures are, as text, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tabulate import tabulate

from sgp.evaluation.recalls import KS, Difference
from sgp.evaluation.saved import ANNOTATED_BOXES, Source, TaskMetrics, metric_names
from sgp.files import write_text
from sgp.graph import Task
from sgp.reporting.published import PUBLISHED

TITLES = {Task.PREDCLS: "PredCls", Task.SGCLS: "SGCls", Task.SGDET: "SGDet"}
MEANINGS = {
    "R": "recall",
    "mR": "mean recall",
    "head-mR": "frequent predicates",
    "body-mR": "middle predicates",
    "tail-mR": "rare predicates",
    "zR": "zero-shot recall",
    "F": "harmonic mean of R, mR",
    "A": "annotated pairs only",
}
NOISE = "* marks an interval without 0, so more than noise."
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, [ and * would belong to the \\ before it
    "*": "{*}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]  # a heading may have several lines
    rows: list[list[str]]
    words: int = 1  # the number of leading columns that hold words, not numbers
    title: str = ""  # in the report, above a table that follows another

    def text(self) -> str:
        return f"{textwrap.fill(self.caption, 110)}\n\n{self._laid_out('simple', self.header, self.rows)}\n"

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        return f"{_markdown(self.caption)}\n\n{self._laid_out('pipe', header, rows)}\n"

    def latex(self) -> str:
        header = ["\\shortstack{" + r"\\".join(map(_latex, cell.split("\n"))) + "}" for cell in self.header]
        body = self._laid_out("latex_raw", header, [[_latex(cell) for cell in row] for row in self.rows])
        return f"\\begin{{table}}\n\\centering\\small\n\\caption{{{_latex(self.caption)}}}\n{body}\n\\end{{table}}\n"

    def _laid_out(self, style: str, header: list[str], rows: list[list[str]]) -> str:
        alignment = ["left" if column < self.words else "right" for column in range(len(header))]
        return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)


def write_tables(tables: Sequence[Table], stem: Path) -> str:
    """Write STEM.md and STEM.tex, and return the tables as text."""
    write_text(stem.with_suffix(".md"), "\n".join(table.markdown() for table in tables))
    write_text(stem.with_suffix(".tex"), "\n".join(table.latex() for table in tables))
    return "\n".join(table.text() for table in tables)


def tables_of(figures: TaskMetrics) -> list[Table]:
    """One task's figures, then their comparison and the published rows where those apply."""
    tables = [_main(figures), _comparison(figures), _published(figures) if figures.protocol.comparable else None]
    return [table for table in tables if table]


def heading(figures: TaskMetrics) -> str:
    return f"{TITLES[figures.task]} on {figures.protocol}. Model: {_described(figures.source)}."


def signed(gap: Difference) -> str:
    return f"{gap.difference:+.1f} [{gap.low:+.1f}, {gap.high:+.1f}]{'*' if gap.beyond_noise else ''}"


def _described(source: Source) -> str:
    return f"{source.model}; backbone: {source.backbone}; boxes: {source.boxes}"


def _main(figures: TaskMetrics) -> Table:
    notes = [heading(figures), "Percent, with the 95% bootstrap interval over images."]
    if figures.task == Task.SGCLS:
        notes.append(f"Entity accuracy: {figures.metrics['entity_accuracy']:.1f}.")
    if figures.task == Task.SGDET:
        notes.append(f"Box mAP at IoU 0.5: {figures.metrics['mAP50']:.1f}.")
    if "zR@50" not in figures.metrics:
        notes.append("No zR: there is no train split, or it has every triple.")
    if figures.missing or figures.empty:
        notes.append(f"Images scored 0: {figures.missing:,} missing, {figures.empty:,} with an empty graph.")
    cells = {name: f"{figures.metrics[name]:.1f} [{a:.1f}, {b:.1f}]" for name, (a, b) in figures.intervals.items()}
    return _by_family(" ".join(notes), figures.task, cells)


def _comparison(figures: TaskMetrics) -> Table | None:
    if not (comparison := figures.comparison):
        return None
    debias = f"; debias={comparison.other_debias:g}" if comparison.other_debias else ""
    caption = (
        f"{heading(figures)} Minus: {_described(comparison.other)}{debias}. "
        f"Points, with the 95% paired bootstrap interval over images; {NOISE}"
    )
    cells = {name: signed(gap) for name, gap in comparison.differences.items()}
    return replace(_by_family(caption, figures.task, cells), title=f"Difference from {comparison.other.model}")


def _by_family(caption: str, task: Task, cells: dict[str, str]) -> Table:
    rows = [
        [
            family,
            MEANINGS[family.removeprefix("ng-")],
            "no" if family.startswith("ng-") else "yes",
            *(cells.get(f"{family}@{k}", "") for k in KS),
        ]
        for family in (name.removesuffix("@50") for name in metric_names(task) if name.endswith("@50"))
    ]
    return Table(caption, ["Metric", "Meaning", "Graph constraint", *(f"@{k}" for k in KS)], rows, words=3)


def _published(figures: TaskMetrics) -> Table:
    names = [f"{family}@{k}" for family in ("R", "ng-R", "mR") for k in (50, 100)]
    source, task = figures.source, figures.task
    rows = [
        [source.model, "measured here", source.backbone, source.boxes, *(f"{figures.metrics[n]:.1f}" for n in names)]
    ]
    citations: dict[str, int] = {}
    for row in PUBLISHED:
        if values := row.figures(task):
            origin = f"published ({citations.setdefault(row.citation, len(citations) + 1)})"
            boxes = "its Faster R-CNN" if task == Task.SGDET else ANNOTATED_BOXES
            rows.append([row.model, origin, row.backbone, boxes, *(str(values.get(name, "")) for name in names)])
    caption = (
        f"{TITLES[task]} on {figures.protocol}, beside published figures, in percent. R and mR have the graph "
        "constraint and ng-R does not. The published backbones were trained as detectors on VG150, so a gap between "
        "backbones says little about the models. " + " ".join(f"({n}) {text}." for text, n in citations.items())
    )
    return Table(caption, ["Model", "Figures", "Backbone", "Boxes", *names], rows, words=4, title="Published figures")


def _markdown(text: str) -> str:
    """Escape what could be markup. An underscore inside a word and an interval's brackets cannot."""
    return re.sub(r"[\\`*|<>&~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))
