"""One training step. Nothing in it reads a value back from the device, so it can be captured in a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sgp.batch import Batch, Targets
from sgp.engine.runtime import Runtime
from sgp.models.base import Model
from sgp.models.losses import Loss
from sgp.training.trainer_settings import TrainerSettings

MAX_SHAPES = 64  # that are compiled


class Objective(nn.Module):
    """A model with its loss: the unit that is compiled and distributed."""

    def __init__(self, model: Model, loss: Loss) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: Batch, targets: Targets) -> Tensor:
        return self.loss(self.model(batch), targets)


class Step:
    """AdamW on the model's trainable weights, and a running average of them if `settings.average` asks for one."""

    def __init__(self, model: Model, loss: Loss, settings: TrainerSettings, runtime: Runtime) -> None:
        self.settings, self.runtime = settings, runtime
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.averages = [weight.detach().clone() for weight in self.weights] if settings.average else []

        backbone = model.own_backbone
        pretrained = set(backbone.parameters()) if backbone is not None and backbone.settings.source else set()
        self.full_rates = [settings.learning_rate, settings.backbone_learning_rate]
        self.rates = [torch.zeros((), device=runtime.device) for _ in self.full_rates]  # tensors, for CUDA graphs
        groups = [[weight for weight in self.weights if (weight in pretrained) == which] for which in (False, True)]
        self.optimizer = torch.optim.AdamW(
            [{"params": group, "lr": rate} for group, rate in zip(groups, self.rates, strict=True)],
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=settings.cuda_graphs,
        )

        module: nn.Module = Objective(model, loss)
        if runtime.processes > 1:
            module = DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)
        if settings.compile:
            torch.compiler.reset()  # or earlier models of this process would use up the limit
            torch._dynamo.config.recompile_limit = MAX_SHAPES
        self.objective: Callable[..., Tensor] = torch.compile(module, dynamic=False) if settings.compile else module

    def set_rate(self, share: float) -> None:
        for rate, full in zip(self.rates, self.full_rates, strict=True):
            rate.fill_(share * full)

    def __call__(self, batch: Batch, targets: Targets) -> Tensor:
        """Learn from this process's share of a batch, and return its loss terms [2]."""
        self.optimizer.zero_grad()
        with self.runtime.autocast():
            terms = self.objective(batch, targets)
        # The processes' gradients are averaged, and their losses should add up.
        (terms.sum() * (self.runtime.processes / self.settings.batch_size)).backward()
        self.optimizer.step()
        with torch.no_grad():
            if self.averages:
                torch._foreach_lerp_(self.averages, list(self.weights), 1 - self.settings.average)
        return terms.detach()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the model has its averaged weights."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for weight, average in zip(self.weights, self.averages, strict=False):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)

    def state_dict(self) -> dict[str, Any]:
        return {"moments": self.optimizer.state_dict()["state"], "averages": self.averages}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["moments"]})
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate  # loading copied it
        for average, saved in zip(self.averages, state["averages"], strict=True):
            average.copy_(saved)
