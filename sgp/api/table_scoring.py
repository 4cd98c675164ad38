"""Scoring the rows of `sgp reproduce`: the runs that it trains, and the runs and files that exist already."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from sgp.api.config import Config, compose, merged
from sgp.api.config_merge import RUNTIME_KEYS, picked
from sgp.api.evaluate import evaluate
from sgp.api.table_rows import task_in_name
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.saved import Protocol, load_evaluations
from sgp.graph import Task
from sgp.identity import identity
from sgp.reporting.results_rows import row_key
from sgp.runs.run import Run, is_run
from sgp.runs.run_evaluator import can_score, weights_identity

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableScorer:
    config: Config  # of the command
    store: Store
    protocol: Protocol  # at debias 0
    tasks: Sequence[Task]  # empty for those that each run was trained for
    debias: Sequence[float]
    report: bool

    def home(self, run: Path, debias: float) -> Path:
        """Where `sgp eval` would keep these metrics of a run."""
        name = f"eval-{self.protocol.split}" + (f"-debias-{debias:g}" if debias else "")
        return run if name == "eval-test" else run / name

    def is_scored(self, path: Path, debias: float) -> bool:
        """Whether a run's `home` has the metrics of its present weights."""
        run, saved = Run.open(path), load_evaluations(self.home(path, debias))
        weights = weights_identity(run.load_network(), self.store, self.protocol.split)
        current = [each.summary for each in saved.values() if each.summary.source.weights == weights]
        wanted = self.protocol.split, debias
        scored = {each.task for each in current if (each.protocol.split, each.protocol.debias) == wanted and each.final}
        return scored >= set(self._tasks_of(run))

    def score_run(self, path: Path, debias: float, out: Path, keys: Config) -> None:
        """`keys` are further keys of `sgp eval`."""
        run = Run.open(path)
        tasks = self._tasks_of(run)
        keys = {"report": self.report and debias == self.debias[0], "checkpoint": str(path), "debias": debias} | keys
        for task in [None] if set(tasks) == set(run.tasks) else tasks:
            self._evaluate(out, keys | {"task": task})

    def score_existing(self, name: str, paths: Sequence[Path], out: Path) -> dict[str, list[Path]]:
        """The table's rows for one of `existing_rows`. They are scored each time, into a folder under `out`."""
        path, places = paths[0], [str(each.resolve()) for each in paths]
        folder = out / "scored" / f"{path.stem}-{identity(places)[:8]}"
        log.info("== %s ==", name)
        if is_run(path):
            seeds = {run: folder / str(index) if len(paths) > 1 else folder for index, run in enumerate(paths)}
            for (run, of_seed), debias in product(seeds.items(), self.debias):
                self.score_run(run, debias, self.home(of_seed, debias), {} if run == path else {"report": False})
            return {row_key(name, each): [self.home(seed, each) for seed in seeds.values()] for each in self.debias}
        if path.is_dir():
            if not (saved := load_evaluations(path)):
                raise SgpError(f"the row {path} is neither a run nor an evaluation's directory")
            if not (theirs := next(iter(saved.values())).summary.protocol).has_truth_of(self.protocol):
                raise SgpError(
                    f"the row {path} was scored on other annotations ({theirs}) than these ({self.protocol})"
                )
            return {name: [path]}
        for file in paths:
            task = task_in_name(file) or (self.tasks[0] if len(self.tasks) == 1 else None)
            if task is None:
                raise SgpError(
                    f"the row {file} needs a task: give one task=, or name the file after it, as sgcls.jsonl"
                )
            self._evaluate(self.home(folder, 0), {"predictions": str(file), "task": task, "report": self.report})
        return {name: [self.home(folder, 0)]}

    def _tasks_of(self, run: Run) -> list[Task]:
        tasks = [task for task in self.tasks or run.tasks if can_score(run, task)]
        if not tasks:
            raise SgpError(f"task={self.tasks[0]}, but {run.path} gives only: {', '.join(run.tasks)}")
        return tasks

    def _evaluate(self, out: Path, keys: Config) -> None:
        config = merged(compose("eval", [f"split={self.protocol.split}"]), picked(self.config, RUNTIME_KEYS))
        evaluate(config | keys | {"run_dir": str(out)}, calibrate=False)
