"""Many models over several seeds, in the shape of the paper's Table 1."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from sgp.errors import SgpError
from sgp.evaluation.recalls import Difference, Recalls, differences
from sgp.evaluation.saved import ANNOTATED_BOXES, Protocol, TaskEvaluation, TaskMetrics, load_evaluations
from sgp.files import write_json
from sgp.graph import Task
from sgp.reporting.published import HERZIG, TABLE_1
from sgp.reporting.tables import NOISE, TITLES, Table, signed, write_tables

TASKS = (Task.SGCLS, Task.PREDCLS)
COLUMNS = [(task, f"{family}@{k}") for family in ("R", "ng-R") for task in TASKS for k in (50, 100)]
HEADINGS = [f"{TITLES[task]}\n{name}" for task, name in COLUMNS]
CONSTRAINT = "R has the graph constraint and ng-R does not."

Seeds = Mapping[Task, Sequence[TaskEvaluation]]  # only the tasks that every seed has


def write_summary(rows: dict[str, list[Path]], out: Path) -> str:
    """Write `table.md`, `table.tex` and `table.json` into the directory `out`, and return the tables as text.

    `rows` gives each model's evaluation directories, one a seed. Every other row is compared with the first whose
    model is `baseline`.
    """
    models = {name: _seeds(directories) for name, directories in rows.items()}
    protocol = _common_protocol(models)
    baseline = next((name for name, seeds in models.items() if seeds and _first(seeds).source.model == "baseline"), "")
    gaps = {name: _gaps(seeds, models[baseline]) for name, seeds in models.items() if baseline and name != baseline}

    tables = [_means(models, protocol)]
    if gaps:
        caption = (
            f"Each model minus {baseline}, on {protocol}; boxes: {ANNOTATED_BOXES}. Points, with the 95% paired "
            f"bootstrap interval over images, each image's recall being its mean over the seeds; {NOISE} {CONSTRAINT}"
        )
        cells = [
            [name, _backbone(models[name]), *(signed(of[task][key]) if task in of else "" for task, key in COLUMNS)]
            for name, of in gaps.items()
        ]
        tables.append(Table(caption, ["Model", "Backbone", *HEADINGS], cells, words=2))

    content = {name: _described(seeds, gaps.get(name, {})) for name, seeds in models.items()}
    write_json(out / "table.json", {"protocol": asdict(protocol), "baseline": baseline or None, "models": content})
    return write_tables(tables, out / "table")


def _seeds(directories: Sequence[Path]) -> Seeds:
    runs = [load_evaluations(directory) for directory in directories]
    if lacking := [directory for directory, records in zip(directories, runs, strict=True) if not records]:
        raise SgpError(f"{lacking[0]} holds no evaluation")
    return {task: [run[task] for run in runs] for task in TASKS if runs and all(task in run for run in runs)}


def _first(seeds: Seeds) -> TaskMetrics:
    return next(iter(seeds.values()))[0].figures


def _backbone(seeds: Seeds) -> str:
    return ", ".join(sorted({record.figures.source.backbone for records in seeds.values() for record in records}))


def _common_protocol(models: Mapping[str, Seeds]) -> Protocol:
    named = [(name, r.figures.protocol) for name, seeds in models.items() for runs in seeds.values() for r in runs]
    if not named:
        raise SgpError("there is no PredCls or SGCls evaluation to put in a table")
    (first, protocol), *others = named
    for name, other in others:
        if other != protocol:
            raise SgpError(f"{name} ({other}) and {first} ({protocol}) differ in split, truth or debias")
    return protocol


def _gaps(ours: Seeds, theirs: Seeds) -> dict[Task, dict[str, Difference]]:
    return {task: differences(_pooled(ours[task]), _pooled(theirs[task]), seed=0) for task in ours if task in theirs}


def _pooled(records: Sequence[TaskEvaluation]) -> Recalls:
    return replace(records[0].recalls, ranks=np.concatenate([record.recalls.ranks for record in records]))


def _means(models: Mapping[str, Seeds], protocol: Protocol) -> Table:
    def cell(records: Sequence[TaskEvaluation], name: str) -> str:
        values = [record.figures.metrics[name] for record in records]
        return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "") if values else ""

    rows = [
        [
            name,
            _backbone(seeds),
            str(max(map(len, seeds.values()), default=0)),
            *(cell(seeds.get(task, []), key) for task, key in COLUMNS),
        ]
        for name, seeds in models.items()
    ]
    caption = f"{protocol}; boxes: {ANNOTATED_BOXES}. Percent: mean ± standard deviation over the seeds. {CONSTRAINT}"
    if protocol.comparable:
        caption += f" Published rows are from {HERZIG}; their backbone was trained as a detector on VG150."
        rows += [
            [f"{row.model} (published)", row.backbone, "", *(str(row.figures(task)[key]) for task, key in COLUMNS)]
            for row in TABLE_1
        ]
    return Table(caption, ["Model", "Backbone", "Seeds", *HEADINGS], rows, words=2)


def _described(seeds: Seeds, gaps: Mapping[Task, Mapping[str, Difference]]) -> dict[str, Any]:
    """Every figure, not only the table's."""
    content: dict[str, Any] = {"backbone": _backbone(seeds)}
    for task, records in seeds.items():
        content[task] = {}
        for name in records[0].figures.metrics:
            values = [record.figures.metrics[name] for record in records]
            gap = gaps.get(task, {}).get(name)
            content[task][name] = {
                "mean": fmean(values),
                "std": stdev(values) if len(values) > 1 else None,
                "seeds": values,
                "minus_baseline": asdict(gap) if gap else None,
            }
    return content
