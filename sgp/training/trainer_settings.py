"""The training loop's settings. `configs/train.yaml` has their defaults and meanings."""

import math
from dataclasses import dataclass

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sgp.settings import Fraction

WARM_UP = 0.03  # of the whole schedule


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    epochs: NonNegativeInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    backbone_learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    average: Fraction
    monitor: str
    patience: PositiveInt
    log_every: PositiveInt
    save_minutes: NonNegativeFloat
    fixed_shapes: bool
    cuda_graphs: bool
    compile: bool

    @property
    def padded(self) -> bool:
        return self.fixed_shapes or self.cuda_graphs or self.compile


def schedule(done: float) -> float:
    """The share of the full learning rate when `done` of the training, from 0 to 1, has passed: up, then a cosine."""
    return min(1, done / WARM_UP) * (0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2)
