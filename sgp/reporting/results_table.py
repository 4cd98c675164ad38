"""Many methods over several seeds, as a table for a paper."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from urllib.parse import quote

from sgp.errors import SgpError
from sgp.evaluation.evaluator import metric_names
from sgp.evaluation.recalls import KS, Difference
from sgp.evaluation.saved import Protocol
from sgp.files import write_json, write_text
from sgp.graph import Task
from sgp.output_folder import OutputFolder
from sgp.reporting import charts
from sgp.reporting.drawing import data_uri
from sgp.reporting.drawing.text import one_line
from sgp.reporting.pages import render
from sgp.reporting.published import HERZIG, TABLE_1
from sgp.reporting.results_rows import Row, row_key
from sgp.reporting.tables import Table, write_tables
from sgp.reporting.task_tables import NEVER_BEAT_START, NOISE, SEEN_TEST, TITLES, caveats, marks, signed

FILES = ("table.md", "table.tex", "table.json", "table.html")
DEFAULT_METRICS = ("R@50", "mR@50")
BOX_METRICS = ("entity_accuracy", "mAP50")  # the default for a split that has no relation
VG150_METRICS = ("R@50", "R@100", "ng-R@50", "ng-R@100", "mR@50", "mR@100")  # the paper's Table 1, and mR
MAX_NAME = 48  # characters in a terminal


def summary_folder(out: Path) -> OutputFolder:
    def unlisted(directory: Path) -> Sequence[str]:
        table = directory / "table.json"
        return FILES[:3] if table.is_file() and table.read_bytes().startswith(b'{\n  "protocol": {') else ()

    return OutputFolder(out, ".table-files.json", unlisted)


def check_metrics(metrics: Sequence[str], tasks: Sequence[Task], source: str) -> None:
    """Refuse names that none of the tasks has, on data from `source`."""
    known = list(dict.fromkeys(name for task in tasks for name in metric_names(task, source)))
    if unknown := [name for name in metrics if name not in known]:
        raise SgpError(f"metrics: {unknown[0]} is not a choice; the choices are: {', '.join(known)}")


def write_summary(
    rows: Mapping[str, Sequence[Path]],
    out: Path,
    *,
    metrics: Sequence[str] = (),
    tasks: Sequence[Task] = (),
    reference: str | None = None,
) -> str:
    """Write `FILES` into the directory `out`, and return one table for a terminal.

    `rows` gives each method's evaluation directories, one a seed. Every other row is compared with `reference`,
    or else the first whose model is `baseline`. By default the table has every task that some row has.
    """
    tasks = list(dict.fromkeys(tasks)) or list(Task)
    loaded = [Row.load(key, directories).only(tasks) for key, directories in rows.items()]
    if not loaded:
        raise SgpError("there is no evaluation to put in a table")
    for row in loaded:
        if not row.protocol.has_truth_of(loaded[0].protocol):
            raise SgpError(
                f"{row.key} ({row.protocol}) and {loaded[0].key} ({loaded[0].protocol}) differ in split or truth"
            )
    has_recalls = any(loaded[0].values(task, "R@50") for task in tasks)
    default = VG150_METRICS if loaded[0].protocol.comparable else DEFAULT_METRICS if has_recalls else BOX_METRICS
    metrics = list(dict.fromkeys(metrics)) or default
    columns = [(task, name) for task in tasks for name in metrics if any(row.values(task, name) for row in loaded)]
    if not columns:
        raise SgpError(f"no row has any of these metrics: {', '.join(metrics)}")
    results = Results(loaded, columns, reference)

    tables = [table for table in (results.means(), results.differences()) if table]
    content = {
        "protocol": asdict(results.protocol),
        "baseline": results.baseline.key if results.baseline else None,
        "models": {row.key: row.to_json(results.gaps.get(row.key, {})) for row in loaded},
    }
    k = next((k for name in metrics for k in KS if name.endswith(f"@{k}")), 50)
    points = {TITLES[task]: results.points(task, k) for task in dict(columns) if has_recalls}
    plots = {title: data_uri(charts.recall_against_mean_recall(each, k)) for title, each in points.items()}
    pages = {row.method: page for row in reversed(loaded) if (page := rows[row.key][0] / "report.html").is_file()}
    reports = {name: quote(Path(os.path.relpath(page, out)).as_posix()) for name, page in reversed(pages.items())}
    folder = summary_folder(out)
    with folder.scratch() as name:
        scratch = Path(name)
        write_tables(tables, scratch / "table")
        write_json(scratch / "table.json", content)
        write_text(
            scratch / "table.html",
            render("results.html", protocol=results.protocol, tables=tables, plots=plots, reports=reports),
        )
        folder.publish(scratch)
    return results.for_terminal().text(fit=True)


@dataclass(frozen=True, eq=False)
class Results:
    rows: Sequence[Row]  # of the same truth
    columns: Sequence[tuple[Task, str]]
    reference: str | None = None  # a row's key

    @property
    def protocol(self) -> Protocol:
        """With `debias` and `tde` only if every row has the same."""
        values = {row.protocol.debias for row in self.rows}
        debias, tde = values.pop() if len(values) == 1 else 0, all(row.protocol.tde for row in self.rows)
        return replace(self.rows[0].protocol, debias=debias, tde=tde)

    @property
    def baseline(self) -> Row | None:
        """The row that differences are against."""
        if self.reference:
            return next(row for row in self.rows if row.key == self.reference)
        return next((row for row in self.rows if row.sources[0].model == "baseline"), None)

    @cached_property
    def gaps(self) -> dict[str, dict[Task, dict[str, Difference]]]:
        """Each other row minus the baseline, by its key."""
        baseline = self.baseline
        return {row.key: row.minus(baseline) for row in self.rows if baseline and row is not baseline}

    def means(self, *, short_names: bool = False) -> Table:
        """A backbone or a number of seeds that all rows share is in the caption, and not in a column."""
        cited = [
            row for row in TABLE_1 if self.protocol.comparable and any(n in row.metrics(t) for t, n in self.columns)
        ]
        names = [self._name(row, short=short_names) for row in self.rows]
        columns = {"Model": names + [f"{row.model} (published)" for row in cited]}
        notes = [f"{self.protocol}."]
        backbones = [row.backbone for row in self.rows] + [row.backbone for row in cited]
        if len(set(backbones)) > 1:
            columns["Backbone"] = backbones
        else:
            notes.append(f"Backbone: {backbones[0]}.")
        words, seeds = len(columns), [row.num_seeds for row in self.rows]
        if len(set(seeds)) > 1:
            columns["Seeds"] = [*map(str, seeds), *[""] * len(cited)]
        over = f"{seeds[0]} seeds" if len(set(seeds)) == 1 else "the seeds"
        notes.append(
            f"Percent: mean ± standard deviation over {over}." if max(seeds) > 1 else "Percent, from one seed."
        )

        bold = []
        for task, name in self.columns:
            values = [row.values(task, name) for row in self.rows]
            means = {index: round(fmean(each), 1) for index, each in enumerate(values) if each}
            bold += [(index, len(columns)) for index in means if len(means) > 1 and means[index] == max(means.values())]
            published = [str(row.metrics(task).get(name, "")) for row in cited]
            columns[_heading(task, name)] = [*map(_mean_and_spread, values), *published]
        for name, cells in (
            ("params", [_count(row.parameters) for row in self.rows]),
            ("time", [_duration(row.training_seconds) for row in self.rows]),
        ):
            if any(cells):
                columns[f"Training\n{name}"] = cells + [""] * len(cited)
        notes += ["The best mean is bold."] * (bool(bold) and not short_names)
        notes += self._notes()
        if cited:
            notes.append(f"Published rows are from {HERZIG}; their backbone was trained as a detector on VG150.")
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return Table(" ".join(notes), list(columns), rows, words, bold=bold)

    def differences(self) -> Table | None:
        if not (self.baseline and (columns := self._compared_columns())):
            return None
        rows = [
            [self._name(row), *(self._gap(row, *column) for column in columns)]
            for row in self.rows
            if self.gaps.get(row.key)
        ]
        notes = (
            f"Differences from {self._name(self.baseline)}. {self.protocol}. Points, with {self._interval}",
            *self._notes(),
        )
        header = ["Model", *(_heading(*column) for column in columns)]
        return Table(" ".join(notes), header, rows, title=f"Difference from the {self._role}")

    def for_terminal(self) -> Table:
        """The means, and one difference: that of the first metric, in SGCls if the table has it."""
        table = self.means(short_names=True)
        if not (self.baseline and (columns := self._compared_columns())):
            return table
        task, name = next((column for column in columns if column[0] == Task.SGCLS), columns[0])
        gaps = [self._gap(row, task, name) for row in self.rows] + [""] * (len(table.rows) - len(self.rows))
        reference = f" The reference is {self._name(self.baseline)}." * bool(self.reference)
        return replace(
            table,
            caption=f"{table.caption}{reference} The difference has {self._interval}",
            header=[*table.header, f"{TITLES[task]} {name}\nminus {self._role}"],
            rows=[[*row, gap] for row, gap in zip(table.rows, gaps, strict=True)],
        )

    def points(self, task: Task, k: int) -> dict[str, dict[float, tuple[float, float]]]:
        """(R@k, mR@k) by method and `debias`. Every method is listed, so that it has one colour in all tasks."""
        points: dict[str, dict[float, tuple[float, float]]] = {row.method: {} for row in self.rows}
        for row in (row for row in self.rows if task in row.seeds):
            points[row.method][row.protocol.debias] = (
                fmean(row.values(task, f"R@{k}")),
                fmean(row.values(task, f"mR@{k}")),
            )
        return points

    @property
    def _interval(self) -> str:
        over = "images and seeds" if any(row.num_seeds > 1 for row in self.rows) else "images"
        return f"the 95% paired bootstrap interval over {over}; {NOISE}"

    @property
    def _role(self) -> str:
        return "reference" if self.reference else "baseline"

    def _name(self, row: Row, *, short: bool = False) -> str:
        name = row.method if self.protocol.debias else row_key(row.method, row.protocol.debias)
        return (one_line(name, MAX_NAME) if short else name) + marks(*row.sources)

    def _compared_columns(self) -> list[tuple[Task, str]]:
        return [column for column in self.columns if any(self._gap(row, *column) for row in self.rows)]

    def _gap(self, row: Row, task: Task, name: str) -> str:
        gap = self.gaps.get(row.key, {}).get(task, {}).get(name)
        return signed(gap) if gap else ""

    def _notes(self) -> list[str]:
        """The constraint, the boxes and every caveat. One that holds for only some of the rows names them."""
        holders: dict[str, dict[str, None]] = defaultdict(dict)
        for row in self.rows:
            notes = [note for source in row.sources for note in caveats(source)]
            notes += [f"SGDet's boxes: {each.summary.source.boxes}." for each in row.seeds.get(Task.SGDET, [])]
            if missing := max(each.summary.missing for seeds in row.seeds.values() for each in seeds):
                notes.append(f"Up to {missing:,} images are missing, and score 0.")
            if 0 < row.seeds_at_start < row.num_seeds:
                notes.append(f"‡ holds for {row.seeds_at_start} of {row.num_seeds} seeds.")
            for note in notes:
                holders[note][row.method] = None
        methods = {row.method for row in self.rows}
        unconstrained = any(name.startswith("ng-") for _, name in self.columns)
        constraint = f"Recalls have the graph constraint{', except for ng-' * unconstrained}."
        return [
            *[constraint] * any("@" in name for _, name in self.columns),
            *(
                note
                if note in (SEEN_TEST, NEVER_BEAT_START) or set(names) == methods
                else f"{note[:-1]} ({'; '.join(names)})."
                for note, names in holders.items()
            ),
        ]


def _heading(task: Task, metric: str) -> str:
    return f"{TITLES[task]}\n{metric}"


def _mean_and_spread(values: Sequence[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "") if values else ""


def _count(count: float | None) -> str:
    if count is None:
        return ""
    return f"{count / 1e6:.1f}M" if count >= 1e6 else f"{count / 1e3:.0f}k" if count >= 1e3 else f"{count:.0f}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds >= 6000:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.0f} s"
