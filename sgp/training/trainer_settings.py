"""The training loop's settings. `configs/train.yaml` has their defaults and meanings."""

import inspect
import math
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sgp.errors import SgpError
from sgp.models.spec import StageName
from sgp.settings import Fraction

WARM_UP = 0.03  # of the whole schedule


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: NonNegativeInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    backbone_learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    grad_clip: PositiveFloat | None
    max_pairs: Annotated[int, Field(ge=2)]
    detected_boxes: NonNegativeInt
    baseline_dropout: bool
    resample: Fraction
    average: Fraction
    stages: tuple[StageName, ...] | None
    monitor: str
    patience: PositiveInt
    log_every: PositiveInt
    save_minutes: NonNegativeFloat
    fixed_shapes: bool
    cuda_graphs: bool
    compile: bool
    minutes: PositiveFloat | None = None
    given_labels: Annotated[float, Field(ge=0, le=1)] = 0.5

    @property
    def padded(self) -> bool:
        return self.fixed_shapes or self.cuda_graphs or self.compile


@dataclass(frozen=True)
class OptimizerSettings:
    """A class of `torch.optim`, or one like them, with its arguments other than the trainer's own."""

    optimizer_class: type[torch.optim.Optimizer]
    arguments: dict[str, Any]

    def build(self, groups: list[dict[str, Any]], trainer: TrainerSettings) -> torch.optim.Optimizer:
        arguments = {"lr": trainer.learning_rate, **self.arguments}
        if trainer.weight_decay or "weight_decay" in inspect.signature(self.optimizer_class).parameters:
            arguments["weight_decay"] = trainer.weight_decay
        if trainer.cuda_graphs and "capturable" in inspect.signature(self.optimizer_class).parameters:
            arguments["capturable"] = True
        try:
            return self.optimizer_class(groups, **arguments)
        except (TypeError, ValueError) as error:
            raise SgpError(f"optimizer: {error}") from error


def schedule(done: float) -> float:
    """The fraction of the peak learning rate when `done` of the training has passed: a warm-up, then a cosine."""
    return min(1, done / WARM_UP) * (0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2)
