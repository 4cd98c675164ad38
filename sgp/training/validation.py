"""Validation: the evaluator's own figures on the val split, and the choice of a model's strength by them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from sgp.data.loader import Loader
from sgp.engine.runtime import Runtime
from sgp.engine.scoring import map_scores
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Evaluator, Result
from sgp.evaluation.ranking import rank
from sgp.evaluation.saved import metric_names
from sgp.graph import Graphs, Task
from sgp.models.base import Model

MEAN_OF = [f"{constraint}R@{k}" for constraint in ("", "ng-") for k in (20, 50, 100)]


def check_monitor(monitor: str, tasks: Sequence[Task]) -> None:
    choices = ["recall", *(f"{task}/{name}" for task in tasks for name in metric_names(task))]
    if monitor not in choices:
        raise SgpError(f"trainer.monitor={monitor} is not a choice; the choices are: {', '.join(choices)}")


@dataclass(frozen=True)
class Validation:
    model: Model
    loader: Loader
    train: Graphs
    monitor: str
    batch_size: int
    runtime: Runtime

    def results(self) -> dict[Task, Result]:
        """Every process takes part; only process 0's answer is whole."""
        results = {}
        for task in self.model.tasks:
            evaluator = Evaluator(self.loader.graphs, task, self.train)
            for images, ranking in map_scores(self.model, self.loader, task, self.batch_size, self.runtime, rank):
                evaluator.add(images, ranking)
            results[task] = evaluator.result()
        return results

    def figures(self) -> dict[str, float]:
        """Named TASK/FIGURE; and "recall", the mean over tasks of R and ng-R at every K."""
        results = self.results()
        return self.runtime.on_main(lambda: self._named(results))

    def _named(self, results: dict[Task, Result]) -> dict[str, float]:
        figures = {f"{task}/{name}": value for task in results for name, value in results[task].metrics.items()}
        figures["recall"] = fmean(result.metrics[name] for result in results.values() for name in MEAN_OF)
        if self.monitor not in figures:
            raise SgpError(f"trainer.monitor={self.monitor} cannot be computed on this val split")
        return figures

    def at_best_strength(self) -> dict[str, float]:
        """Leave the model at whichever of its strengths does best, the first if they tie, and give its figures."""
        if not self.model.strengths:
            return self.figures()
        tried = []
        for strength in self.model.strengths:
            self.model.strength.fill_(strength)
            tried.append({**self.figures(), "strength": strength})
        best = max(tried, key=lambda figures: figures[self.monitor])
        self.model.strength.fill_(best["strength"])
        return best
