"""Validation: the evaluator's own metrics on the val split, and the choice of a checkpoint and a strength by them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch

from sgp.batch import Batch, Scores, Targets
from sgp.data.loader import Loader
from sgp.data.sampling import in_order
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Evaluator, metric_names
from sgp.evaluation.metrics.open_images import predicates_per_pair
from sgp.evaluation.ranking import Ranking, rank
from sgp.graph import Task
from sgp.models.base import Model
from sgp.models.inputs import predict
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches

RECALLS = [f"{constraint}R@{k}" for constraint in ("", "ng-") for k in (20, 50, 100)]
SUMMARIES = ("recall_and_ap", "recall", "loss")


def check_monitor(monitor: str, tasks: Sequence[Task], source: str) -> None:
    choices = [*SUMMARIES, *(f"{task}/{name}" for task in tasks for name in metric_names(task, source))]
    if monitor not in choices:
        raise SgpError(f"trainer.monitor={monitor} is not a choice; the choices are: {', '.join(choices)}")


@dataclass(frozen=True)
class Validation:
    model: Model
    loader_for: Callable[[Task], Loader]
    store: Store
    monitor: str
    batch_size: int
    runtime: Runtime

    def merit(self, metrics: Mapping[str, float]) -> tuple[float, float]:
        """Higher is better. Recall can saturate, so the loss breaks ties."""
        loss = metrics.get("loss", float("inf"))
        return -loss if self.monitor == "loss" else metrics[self.monitor], -loss

    def metrics(self) -> dict[str, float]:
        """Named TASK/METRIC, with the `SUMMARIES`, which are means over the tasks. Every process must call this."""
        self.model.eval()
        by_task = {task: self._of_task(task) for task in self.model.tasks}
        metrics = {f"{task}/{name}": value for task, found in by_task.items() for name, value in found.items()}
        metrics["recall"] = fmean(found[name] for found in by_task.values() for name in RECALLS)
        metrics["recall_and_ap"] = (metrics["recall"] + fmean(found["AP"] for found in by_task.values())) / 2
        metrics["loss"] = fmean(metrics.pop(f"{task}/loss") for task in by_task)
        if self.monitor not in metrics:
            raise SgpError(f"trainer.monitor={self.monitor} cannot be computed on this val split")
        return metrics

    def at_best_strength(self) -> dict[str, float]:
        """Leave the model at whichever of its strengths does best, and give its metrics."""
        if not self.model.strengths:
            return self.metrics()
        tried = []
        for strength in self.model.strengths:
            self.model.strength.fill_(strength)
            tried.append({**self.metrics(), "strength": strength})
        best = max(tried, key=self.merit)
        self.model.strength.fill_(best["strength"])
        return best

    def _of_task(self, task: Task) -> dict[str, float]:
        model, loader, per_pair = self.model, self.loader_for(task), predicates_per_pair(self.store.origin.source)

        def score(example: tuple[Batch, Targets]) -> tuple[Ranking, float]:
            batch, targets = example
            scores = _checked(predict(model, batch), batch, model)
            # Ranking multiplies a detector's scores into the entities', which leaves their sum under 1.
            own = scores.entities.logsumexp(1) - (0 if batch.box_scores is None else batch.box_scores.log())
            excess = torch.cat([own, scores.predicates.logsumexp(1), own.new_zeros(1)]).abs().amax()
            loss, excess = torch.stack([sum(model.criterion(scores, targets).values(), 0 * excess), excess]).tolist()
            if excess > 0.05:
                raise SgpError(
                    f"{type(model).__name__} gives Scores whose probabilities do not sum to 1. Scores holds "
                    "log-probabilities, not logits: use batch.entity_scores(logits) and log_probabilities(logits)"
                )
            return rank(batch, scores, per_pair), loss

        evaluator, total, batches = Evaluator.of(self.store, "val", task), 0.0, in_order(loader.graphs, self.batch_size)
        for images, (ranking, loss) in map_batches(score, loader.examples, batches, task, self.runtime, title=task):
            evaluator.add(images, ranking)
            total += loss
        return self.runtime.on_main(lambda: evaluator.result().metrics | {"loss": total / len(loader.graphs)})


def _checked(scores: Scores, batch: Batch, model: Model) -> Scores:
    shapes = (len(batch.boxes), model.num_labels), (len(batch.packing.subject), model.num_predicates)
    if not isinstance(scores, Scores) or (scores.entities.shape, scores.predicates.shape) != shapes:
        raise SgpError(
            f"{type(model).__name__}.forward must return Scores(entities, predicates), here of the shapes "
            f"{list(shapes[0])} and {list(shapes[1])}: a row for each box, and one for each ordered pair"
        )
    return scores
