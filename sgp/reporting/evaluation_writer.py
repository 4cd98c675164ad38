"""From streams of predictions to a directory of figures, tables and a report."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from sgp.data.store import Store
from sgp.evaluation.diagnostics import BatchPrediction, DiagnosticsCollector, choose_examples
from sgp.evaluation.evaluator import evaluate
from sgp.evaluation.predictions import exported
from sgp.evaluation.saved import Protocol, Source, TaskEvaluation, save_evaluations
from sgp.graph import Floats, Ints, Task
from sgp.reporting.evaluation_report import TaskDiagnostics, draw_examples, write_report
from sgp.reporting.tables import tables_of, write_tables


class EvaluationWriter:
    """One model's tasks on one split. Call `score` for each task, and then `write`."""

    def __init__(self, store: Store, protocol: Protocol, out: Path, *, seed: int, export: bool, report: bool) -> None:
        self.store, self.protocol, self.out = store, protocol, out
        self.seed, self.export, self.report = seed, export, report
        self.records: dict[Task, TaskEvaluation] = {}
        self._findings: dict[Task, TaskDiagnostics] = {}

    def score(self, task: Task, source: Source, observations: Iterable[tuple[Ints, BatchPrediction]]) -> None:
        """`observations` come from a model's batches, or from whole graphs through `observations.of_graphs`."""
        store, split = self.store, self.protocol.split
        observer = DiagnosticsCollector(
            store.split(split), task, choose_examples(store, split, self.seed) if self.report else []
        )
        rankings = observer.watch(observations)
        if self.export:
            rankings = exported(rankings, store.split(split), self.out / f"{task}.jsonl")
        result = evaluate(store, split, task, rankings)
        self._findings[task] = TaskDiagnostics(result, observer)
        self.records[task] = TaskEvaluation.of(result, self.protocol, source, self.seed)

    def compare(self, others: Mapping[Task, TaskEvaluation]) -> None:
        """With records of the same truth, for tasks that were scored."""
        for task, other in others.items():
            self.records[task] = self.records[task].compared(other, self.seed)

    @cached_property
    def examples(self) -> dict[Task, dict[str, Figure]]:
        """Drawings of true and predicted graphs, by image id; none without a report."""
        return {task: draw_examples(self.store, found.observer) for task, found in self._findings.items()}

    def write(self, insights: Mapping[str, Floats]) -> str:
        """Returns the tables of the tasks that were scored, as text. `insights` are the model's."""
        figures = save_evaluations(self.out, list(self.records.values()), self.store.vocabulary)
        write_tables([table for of in figures for table in tables_of(of)], self.out / "tables")
        page = self.out / "report.html"
        page.unlink(missing_ok=True)  # it would speak of other figures
        if self.report:
            write_report(page, self.store, figures, self._findings, self.examples, insights)
        return "\n".join(table.text() for of in figures if of.task in self.records for table in tables_of(of))
