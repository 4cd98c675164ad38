"""From streams of predictions to a directory of metrics, tables and a report."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure

from sgp.data.store import Store
from sgp.evaluation.destination import (
    ERRORS,
    REPORT,
    TABLES,
    check_destination,
    evaluation_folder,
    export_name,
    stale_files,
)
from sgp.evaluation.diagnostics import BatchPrediction, DiagnosticsCollector
from sgp.evaluation.error_file import ErrorFile
from sgp.evaluation.evaluator import evaluate
from sgp.evaluation.examples import ExampleSettings, Selection
from sgp.evaluation.final_graph import AS_GIVEN, Calibration
from sgp.evaluation.predictions import exported
from sgp.evaluation.saved import Protocol, Source, TaskEvaluation, load_evaluations, merged, save_evaluations
from sgp.graph import Floats, Ints, Task
from sgp.reporting.evaluation_report import TaskDiagnostics, draw_examples, write_report
from sgp.reporting.tables import write_tables
from sgp.reporting.task_tables import class_tables, tables_of


class EvaluationWriter:
    """One model's tasks on one split. Call `score` for each task, and then `write`; until then `out` is unchanged."""

    def __init__(
        self,
        store: Store,
        protocol: Protocol,
        out: Path,
        *,
        seed: int,
        export: bool,
        report: bool,
        examples: ExampleSettings | None = None,
    ) -> None:
        self.store, self.protocol, self.out = store, protocol, out
        self.seed, self.export, self.report = seed, export, report
        self.records: dict[Task, TaskEvaluation] = {}
        self._diagnostics: dict[Task, TaskDiagnostics] = {}
        self._selection = (
            Selection.of(examples or ExampleSettings(), store, protocol.split, seed) if report else Selection()
        )
        self._folder, self._cleanup = evaluation_folder(out), ExitStack()
        self._errors = ErrorFile(store.split(protocol.split))

    def score(
        self,
        task: Task,
        source: Source,
        predictions: Iterable[tuple[Ints, BatchPrediction]],
        calibration: Calibration = AS_GIVEN,
    ) -> None:
        """`predictions` come from a model's batches, or from whole graphs through `diagnostics.of_graphs`."""
        check_destination(self.out, self.protocol, report=self.report, exports=[task] if self.export else [])
        store, split = self.store, self.protocol.split
        collector = DiagnosticsCollector(
            store.split(split), task, self._selection, calibration, store.listed_predicates, self._errors.add
        )
        rankings = collector.watch(predictions)
        if self.export:
            rankings = exported(rankings, store.split(split), self._scratch / export_name(task))
        result = evaluate(store, split, task, rankings, calibration)
        self._diagnostics[task] = TaskDiagnostics(result, collector)
        self.records[task] = TaskEvaluation.of(result, self.protocol, source, self.seed, collector.causes.summary())

    def compare(self, others: Mapping[Task, TaskEvaluation]) -> None:
        """With evaluations of the same truth, for tasks that were scored."""
        for task, other in others.items():
            self.records[task] = self.records[task].compared(other, self.seed)

    @cached_property
    def examples(self) -> dict[Task, dict[str, Figure]]:
        """Drawings of true and predicted graphs, by image id; none without a report."""
        collectors = {task: diagnostics.collector for task, diagnostics in self._diagnostics.items()}
        return {task: draw_examples(self.store, each) for task, each in collectors.items()}

    def write(self, model_diagnostics: Mapping[str, Floats]) -> str:
        """Returns the tables of the tasks that were scored, as text."""
        with self._cleanup:
            earlier = load_evaluations(self.out)
            evaluations = merged(earlier, self.records)
            summaries = [evaluation.summary for evaluation in evaluations.values()]
            save_evaluations(self._scratch, evaluations, self.store.vocabulary)
            tables = [table for of in (tables_of, class_tables) for summary in summaries for table in of(summary)]
            write_tables(tables, self._scratch / TABLES)
            self._errors.write(self._scratch / ERRORS, self.out / ERRORS, evaluations.keys() - self.records.keys())
            if self.report:
                page = self._scratch / REPORT
                write_report(page, self.store, summaries, self._diagnostics, self.examples, model_diagnostics)
            self._folder.publish(self._scratch, stale_files(earlier, evaluations))
        return "\n".join(table.text() for each in summaries if each.task in self.records for table in tables_of(each))

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(self._folder.scratch()))
