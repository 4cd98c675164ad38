"""Validation: the evaluator's own metrics on the val split. They choose the checkpoint, and what no gradient sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from sgp.batch import Batch, Scores, Targets, to_device
from sgp.data.loader import Loader
from sgp.data.packer import without_boxes
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Evaluator, metric_names
from sgp.evaluation.metrics.open_images import predicates_per_pair
from sgp.evaluation.ranking import Ranking, rank
from sgp.graph import UNKNOWN, Task
from sgp.models.base import Model
from sgp.models.losses import Loss
from sgp.models.network import SceneGraphNet
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches

RECALLS = [f"{constraint}R@{k}" for constraint in ("", "ng-") for k in (20, 50, 100)]
SUMMARIES = ("recall_and_ap", "recall", "loss")
DETECTOR_SHARES = (0.0, 0.5, 0.85)  # of a given box's label logits; a weak detector gets none

Setting = dict[str, float]  # of "strength" and "detector_share", where the network has them


def check_monitor(monitor: str, tasks: Sequence[Task], source: str) -> None:
    choices = [*SUMMARIES, *(f"{task}/{name}" for task in tasks for name in metric_names(task, source, final=False))]
    if monitor not in choices:
        raise SgpError(f"trainer.monitor={monitor} is not a choice; the choices are: {', '.join(choices)}")


@dataclass(frozen=True)
class Validation:
    net: SceneGraphNet
    loaders: Mapping[Task, Loader]
    criterion: Loss
    store: Store
    monitor: str
    batch_size: int
    runtime: Runtime

    def merit(self, metrics: Mapping[str, float]) -> tuple[float, float]:
        """Higher is better. Recall can saturate, so the loss breaks ties."""
        loss = metrics.get("loss", float("inf"))
        return -loss if self.monitor == "loss" else metrics[self.monitor], -loss

    def at_best_setting(self, *, at_start: bool) -> dict[str, float]:
        """Leave the network at its best setting, and give that with its metrics. Every process must call this.

        They are named TASK/METRIC, beside the `SUMMARIES`, which are means over the tasks.
        """
        net, choices = self.net.eval(), {}
        if net.last_model and net.last_model.strengths:  # at 0, a refiner is its baseline
            choices["strength"] = [*dict.fromkeys([*[0.0] * at_start, *net.last_model.strengths])]
        if net.detector and net.relation_model and not net.refiner:
            choices["detector_share"] = [*DETECTOR_SHARES]
        settings = [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]
        by_task = {task: found for tasks in self._passes() for task, found in self._of_tasks(tasks, settings).items()}
        tried = [
            self._summary({task: found[index] for task, found in by_task.items()}) for index in range(len(settings))
        ]
        metrics, setting = max(zip(tried, settings, strict=True), key=lambda each: self.merit(each[0]))
        self._set(setting)
        return metrics | setting

    def _set(self, setting: Setting) -> None:
        for name, value in setting.items():
            getattr(self.net.last_model if name == "strength" else self.net, name).fill_(value)

    def _summary(self, by_task: Mapping[Task, Mapping[str, float]]) -> dict[str, float]:
        metrics = {f"{task}/{name}": value for task, found in by_task.items() for name, value in found.items()}
        if with_recall := [found for found in by_task.values() if "AP" in found]:  # a store may have only boxes
            metrics["recall"] = fmean(found[name] for found in with_recall for name in RECALLS)
            metrics["recall_and_ap"] = (metrics["recall"] + fmean(found["AP"] for found in with_recall)) / 2
        metrics["loss"] = fmean(metrics.pop(f"{task}/loss") for task in by_task if task != Task.SGDET)
        if self.monitor not in metrics:
            raise SgpError(f"trainer.monitor={self.monitor} cannot be computed on this val split")
        return metrics

    def _passes(self) -> list[list[Task]]:
        """Tasks that begin with the same pixels share one pass through the backbone."""
        first = self.loaders.get(Task.SGCLS)
        shared = [
            task
            for task, loader in self.loaders.items()
            if first and first.files and loader.files and loader.image_format == first.image_format
            if not (loader.tables.nbytes or loader.boxes.scores is not None)
        ]
        return [*[shared] * bool(shared), *([task] for task in self.loaders if task not in shared)]

    def _of_tasks(self, tasks: Sequence[Task], settings: Sequence[Setting]) -> dict[Task, list[dict[str, float]]]:
        """For each setting. The stages before the last run once. Only annotated boxes have a loss."""
        net, per_pair = self.net, predicates_per_pair(self.store.origin.source)
        loaded_as = Task.SGCLS if Task.SGCLS in tasks else tasks[0]
        loader, has_targets, cases = self.loaders[loaded_as], loaded_as != Task.SGDET, [*product(tasks, settings)]

        def score(loaded: Any) -> list[tuple[Ranking, float]]:
            inputs = (
                {loaded_as: loaded if has_targets else (loaded, None)} if len(tasks) == 1 else _by_task(net, *loaded)
            )
            results = []
            for task, setting in cases:
                self._set(setting)
                batch, targets = inputs[task]
                batch, scores = net(batch)
                inputs[task] = batch, targets
                loss = 0.0 if targets is None else self._checked_loss(batch, scores, targets)
                results.append((rank(batch, scores, per_pair), loss))
            return results

        evaluators, losses = [Evaluator.of(self.store, "val", task) for task, _ in cases], [0.0] * len(cases)
        batches = map_batches(score, loader, loaded_as, self.runtime, self.batch_size, with_targets=has_targets)
        for images, results in batches:
            for index, (ranking, loss) in enumerate(results):
                evaluators[index].add(images, ranking)
                losses[index] += loss / len(loader.graphs)

        def metrics() -> dict[Task, list[dict[str, float]]]:
            found: dict[Task, list[dict[str, float]]] = {task: [] for task in tasks}
            for (task, _), evaluator, loss in zip(cases, evaluators, losses, strict=True):
                found[task].append(evaluator.result().metrics | ({} if task == Task.SGDET else {"loss": loss}))
            return found

        return self.runtime.on_main(metrics)

    def _checked_loss(self, batch: Batch, scores: Scores, targets: Targets) -> float:
        model = self.net.last_model
        _check_shapes(scores, batch, model)
        totals = [scores.entities.logsumexp(1), scores.predicates.logsumexp(1), scores.entities.new_zeros(1)]
        excess: Tensor = torch.cat(totals).abs().amax()
        loss, excess = torch.stack([sum(self.criterion(scores, targets).values(), 0 * excess), excess]).tolist()
        if excess > 0.05:
            raise SgpError(
                f"{type(model).__name__} gives Scores whose probabilities do not sum to 1. Scores holds "
                "log-probabilities, not logits: use batch.entity_scores(logits) and log_probabilities(logits)"
            )
        return loss


def _by_task(net: SceneGraphNet, batch: Batch, targets: Targets) -> dict[Task, tuple[Batch, Targets | None]]:
    """From a batch for SGCls, that of each task, with the maps and features that they share."""
    batch = net.with_features(net.with_maps(batch))
    assert batch.images is not None
    given = replace(targets, labels=torch.full_like(targets.labels, UNKNOWN))
    return {
        Task.PREDCLS: (batch.with_labels(targets.labels), given),
        Task.SGCLS: (batch, targets),
        Task.SGDET: (to_device(without_boxes(batch.images), batch.boxes.device), None),
    }


def _check_shapes(scores: Scores, batch: Batch, model: Model | None) -> None:
    if model is None:
        return
    shapes = (len(batch.boxes), model.num_labels), (len(batch.packing.subject), model.num_predicates)
    if not isinstance(scores, Scores) or (scores.entities.shape, scores.predicates.shape) != shapes:
        raise SgpError(
            f"{type(model).__name__}.forward must return Scores(entities, predicates), here of the shapes "
            f"{list(shapes[0])} and {list(shapes[1])}: a row for each box, and one for each ordered pair"
        )
