"""The training loop of every network. One without trainable weights only gets the validation of epoch 0."""

import logging
import math
import shlex
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgp.batch import Batch, Targets
from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices, epoch_order
from sgp.errors import SgpError
from sgp.graph import MAX_BOXES, Task
from sgp.models.network import SceneGraphNet
from sgp.progress import tqdm
from sgp.runs.run import Run, Which
from sgp.runs.runtime import Runtime, out_of_memory_advice
from sgp.signals import on_signal
from sgp.training.cuda_graphs import GraphedStep
from sgp.training.logger import TrainingLog
from sgp.training.step import Step
from sgp.training.trainer_settings import OptimizerSettings, TrainerSettings, schedule
from sgp.training.validation import Validation

log = logging.getLogger(__name__)

LAST_VALIDATIONS = 3  # the time after the last step: the epoch's own, and twice as much to calibrate the final graph
LEAST_STEPS = 20  # of a phase, however short `trainer.minutes` is


@dataclass
class Progress:
    """Where training stands. With the weights, the optimiser and the random state, it is all that a resume needs."""

    epoch: int = 0  # the one under way; epoch 0 is the untrained model's validation
    images: int = 0  # of this epoch, done
    step: int = 0
    best_epoch: int = 0
    best: dict[str, float] = field(default_factory=dict)  # its validation metrics
    unlogged: list[list[float]] = field(default_factory=list)  # for each step: its loss terms, then its image count
    log_lines: int = 0
    terms: list[str] = field(default_factory=lambda: ["entities", "predicates"])  # their names
    epoch_loss: float = 0  # summed over this epoch's logged steps
    seconds: float = 0  # in training and validation
    earlier_steps: int = 0  # in the run's earlier phases
    time_spent: float = 0  # with `trainer.minutes`, the share of this phase's time
    minutes: float | None = None  # the value that this share is of
    elapsed: float = 0  # seconds since the run began, without its pauses


@dataclass(frozen=True)
class Checkpoints:
    """Where a phase saves. Every checkpoint has the whole network, with the stages that later phases will train."""

    run: Run
    net: SceneGraphNet
    phase: int

    def save(self, which: Which, progress: Progress, /, **state: Any) -> None:
        steps = progress.earlier_steps + progress.step
        self.run.save(which, {"model": self.net.state_dict(), "phase": self.phase, "steps": steps, **state})


@dataclass
class Trainer:
    """One phase."""

    net: SceneGraphNet
    loaders: list[Loader]  # of the training split: on annotated boxes, and then on detected ones if it has any
    validation: Validation
    optimizer: OptimizerSettings
    settings: TrainerSettings
    seed: int
    runtime: Runtime
    checkpoints: Checkpoints
    log: TrainingLog
    progress: Progress
    prefix: str = ""  # of its names in the log
    began: float = 0  # when the run would have begun without its pauses, on the monotonic clock
    deadline: float | None = None

    def __post_init__(self) -> None:
        self.epochs = self.settings.epochs if self.net.trained else 0
        self.step = Step(self.net, self.optimizer, self.settings, self.runtime) if self.net.trained else None
        self.learn: Callable[[Batch, Targets], Tensor] | None = self.step
        if self.step and self.settings.cuda_graphs:
            self.learn = GraphedStep(self.step)
        self.pending: list[tuple[Tensor, int]] = []  # loss terms still on the device, with their image counts
        self.saved_at = time.monotonic()
        self.signal = 0
        self.has_estimate = False  # of the time for all epochs; the first one's bar gives it
        self.stepped_at, self.validation_seconds = self.saved_at, 0.0

    def fit(self) -> Progress:
        progress = self.progress
        self.log.keep(progress.log_lines)
        while self.has_more() and progress.epoch - progress.best_epoch <= self.settings.patience:
            if progress.epoch and progress.time_spent < 1:
                with on_signal(self.note_signal):
                    self.train_epoch()
            with on_signal(self.stop):  # at once, since the epoch's last step was saved
                self.validate()
            progress.epoch, progress.images, progress.epoch_loss = progress.epoch + 1, 0, 0
            with on_signal(self.note_signal):
                self.save()
        if self.has_more():
            log.info("Stopped early: no gain in val %s for %d epochs", self.settings.monitor, self.settings.patience)
        elif progress.time_spent >= 1:
            log.info("Its share of trainer.minutes is spent, and its learning rate has run its course")
        return progress

    def has_more(self) -> bool:
        """An epoch that the time cut short is still validated."""
        progress = self.progress
        return progress.epoch <= self.epochs and (progress.time_spent < 1 or progress.images > 0)

    def spend_time(self) -> None:
        """Spread what is left of the schedule over the time that is left, less that of the last validations."""
        if self.deadline is None:
            return
        before, self.stepped_at, spent = self.stepped_at, time.monotonic(), self.progress.time_spent
        left = self.deadline - LAST_VALIDATIONS * self.validation_seconds - before
        share = (1 - spent) * (self.stepped_at - before) / left if left > 0 else 1
        agreed = self.runtime.highest(math.ceil(1e9 * min(share, 1 / LEAST_STEPS))) / 1e9
        self.progress.time_spent = min(spent + agreed, 1)

    def batches(self, loader: Loader, epoch: int) -> Iterator[BatchIndices]:
        """This process's share of what is left of the epoch.

        One model serves PredCls and SGCls, so each epoch gives a random share of the images their annotated labels.
        Detected boxes always come with the detector's.
        """
        settings, detected = self.settings, loader is not self.loaders[0]
        random = np.random.default_rng([self.seed, epoch, *[1] * detected])
        order = epoch_order(loader.graphs, settings.resample, random)
        learns_labels = Task.SGCLS in self.net.spec.tasks and not detected
        given = random.random(len(order)) < (settings.given_labels if learns_labels else 1)
        max_boxes = 0 if self.net.relation_model is None else settings.detected_boxes if detected else MAX_BOXES
        for start in range(self.progress.images, len(order), settings.batch_size):
            images = order[start : start + settings.batch_size][self.runtime.rank :: self.runtime.processes]
            seed = self.seed, epoch, start, self.runtime.rank
            yield BatchIndices(images, given[images], settings.padded, settings.max_pairs, max_boxes, seed)

    def train_epoch(self) -> None:
        """A step is one batch of each loader, with an update for each."""
        assert self.step and self.learn
        progress, total = self.progress, len(self.loaders[0].graphs)
        title, quiet = f"epoch {progress.epoch}" + f"/{self.epochs}" * (not self.deadline), not self.runtime.is_main
        self.net.train()
        since, images_then = time.perf_counter(), progress.images
        later = None if self.has_estimate or self.deadline else (self.epochs - progress.epoch) * total
        self.has_estimate = True
        with (
            tqdm(
                total=total, initial=progress.images, desc=title, unit="image", leave=False, disable=quiet, after=later
            ) as bar,
            out_of_memory_advice("trainer.batch_size or trainer.max_pairs"),
            ExitStack() as held,  # ends the loaders' workers, however the epoch ends
        ):
            streams = [
                held.enter_context(closing(loader.examples([*self.batches(loader, progress.epoch)])))
                for loader in self.loaders
            ]
            for examples in zip(*streams, strict=True):
                size = min(self.settings.batch_size, total - progress.images)
                progress.step, progress.images = progress.step + 1, progress.images + size
                self.spend_time()
                is_last = progress.images == total or progress.time_spent == 1
                fraction = schedule(
                    max((progress.epoch - 1 + progress.images / total) / self.epochs, progress.time_spent)
                )
                self.step.set_learning_rate(fraction)
                self.pending.append((reduce(torch.add, [self.learn(*example) for example in examples]), size))
                bar.update(size)

                if progress.step % self.settings.log_every == 0 or is_last:
                    self.collect_losses()  # waits for the device, so the clock is read after it
                    speed = (progress.images - images_then) / (time.perf_counter() - since)
                    bar.set_postfix(loss=self.log_losses(fraction * self.settings.learning_rate, speed), refresh=False)
                    since, images_then = time.perf_counter(), progress.images
                is_due = time.monotonic() - self.saved_at >= 60 * self.settings.save_minutes
                if self.runtime.highest(bool(self.signal or is_due or is_last)):
                    self.save()
                if is_last:
                    break

    def collect_losses(self) -> None:
        """Fetch the pending losses of all processes, and stop at the first that is not finite."""
        if not self.pending:
            return
        assert self.step
        self.progress.terms = self.step.term_names
        terms = np.sum(self.runtime.gather(torch.stack([terms for terms, _ in self.pending]).cpu().numpy()), axis=0)
        if not np.isfinite(terms).all():
            row, term = np.argwhere(~np.isfinite(terms))[0]
            raise self.diverged(f"the loss on {self.progress.terms[term]}", self.progress.step - len(terms) + 1 + row)
        self.progress.unlogged += [[*row, size] for row, (_, size) in zip(terms.tolist(), self.pending, strict=True)]
        self.pending.clear()

    def check_weights(self) -> None:
        if self.step and not all(weight.isfinite().all() for weight in self.step.weights.values()):
            raise self.diverged("a weight", self.progress.step)

    def diverged(self, what: str, step: int) -> SgpError:
        return SgpError(
            f"{what} is not finite at step {step}, in epoch {self.progress.epoch}. "
            f"The last good checkpoint stands in {self.checkpoints.run.path}; try a lower trainer.learning_rate"
        )

    def log_losses(self, learning_rate: float, images_per_second: float) -> float:
        """Log the loss per image since the last line."""
        *sums, images = np.sum(self.progress.unlogged, axis=0).tolist()
        self.progress.unlogged.clear()
        self.progress.epoch_loss += sum(sums)
        terms = zip(self.progress.terms, sums, strict=True)
        losses = {"loss": sum(sums) / images} | {f"loss_{name}": total / images for name, total in terms}
        self.write("train", {**losses, "learning_rate": learning_rate, "images_per_second": images_per_second})
        return losses["loss"]

    def validate(self) -> None:
        progress, validation, began = self.progress, self.validation, time.monotonic()
        self.check_weights()
        with self.step.averaged() if self.step else nullcontext():
            metrics = validation.at_best_setting(at_start=not progress.epoch)
            if not progress.best or validation.merit(metrics) > validation.merit(progress.best):
                progress.best, progress.best_epoch = metrics, progress.epoch
                self.runtime.on_main(lambda: self.checkpoints.save("best", progress))
        self.validation_seconds = time.monotonic() - began
        self.stepped_at += self.validation_seconds  # no step took it, so the rate does not jump
        self.write("val", metrics)
        headline = "R@50" if self.net.relation_model else "entity_accuracy"
        names = ["loss", self.settings.monitor, *(f"{task}/{headline}" for task in self.net.spec.tasks)]
        val = "  ".join(f"{name} {metrics[name]:.2f}" for name in dict.fromkeys(names) if name in metrics)
        train = f"train: loss {progress.epoch_loss / progress.images:.2f}  " if progress.images else ""
        log.info(
            "epoch %d  %sval: %s%s", progress.epoch, train, val, "  (best)" * (progress.best_epoch == progress.epoch)
        )

    def write(self, split: str, values: dict[str, float]) -> None:
        place = {"epoch": self.progress.epoch, "step": self.progress.step}
        named = {f"{self.prefix}{split}/{name}": value for name, value in values.items()}
        self.log.write(self.progress.log_lines, place | named)
        self.progress.log_lines += 1

    def save(self) -> None:
        """And stop, if a signal asked any process to."""
        self.collect_losses()
        self.check_weights()
        self.progress.elapsed, self.progress.minutes = time.monotonic() - self.began, self.settings.minutes
        self.progress.seconds += time.monotonic() - self.saved_at
        state = {
            "step": self.step.state_dict() if self.step else {},
            "progress": asdict(self.progress),
            "random": self.runtime.gather(self.runtime.generator.get_state()),
        }
        self.runtime.on_main(lambda: self.checkpoints.save("last", self.progress, **state))
        self.saved_at = time.monotonic()
        if number := self.runtime.highest(self.signal):
            self.stop(number)

    def restore(self, state: Mapping[str, Any]) -> None:
        """From what `save` wrote. A CPU's random state does not fit a GPU, so after that move the seed serves."""
        try:
            if self.step:
                self.step.load_state_dict(state["step"])
            self.progress, states = Progress(**state["progress"]), state["random"]
        except (LookupError, TypeError) as error:
            raise SgpError(f"{self.checkpoints.run.checkpoint('last')} lacks the state of training: {error}") from error
        if self.progress.minutes and self.settings.minutes and self.settings.minutes > self.progress.minutes:
            self.progress.time_spent *= self.progress.minutes / self.settings.minutes
        if states[self.runtime.rank :] and states[0].shape == self.runtime.generator.get_state().shape:
            self.runtime.generator.set_state(states[self.runtime.rank])
        log.info("Resuming at step %d", self.progress.step)

    def note_signal(self, number: int) -> None:
        """The step ends first. A second Ctrl-C does not wait."""
        if self.signal == number == signal.SIGINT and self.runtime.processes == 1:  # torchrun sends each twice
            raise KeyboardInterrupt
        self.signal = number

    def stop(self, number: int) -> None:
        path = self.checkpoints.run.path
        log.info(
            "Saved at step %d. To go on: sgp train resume=true run_dir=%s", self.progress.step, shlex.quote(str(path))
        )
        raise SystemExit(128 + number)
