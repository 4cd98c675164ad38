"""One training step. Nothing in it reads a value back from the device, so it can be captured in a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sgp.batch import Batch, Targets
from sgp.errors import SgpError
from sgp.models.network import SceneGraphNet
from sgp.runs.runtime import Runtime
from sgp.training.trainer_settings import OptimizerSettings, TrainerSettings

MAX_SHAPES = 64  # that are compiled


class Objective(nn.Module):
    """A network's loss as a module: the unit that is compiled and distributed."""

    def __init__(self, net: SceneGraphNet) -> None:
        super().__init__()
        self.net = net

    def forward(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        return self.net.loss(batch, targets)


class Step:
    """The optimiser on the trainable weights, and a running average of them if `settings.average` asks."""

    def __init__(
        self, net: SceneGraphNet, optimizer: OptimizerSettings, settings: TrainerSettings, runtime: Runtime
    ) -> None:
        self.settings, self.runtime = settings, runtime
        self.weights = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
        self.averages = {name: weight.detach().clone() for name, weight in self.weights.items() if settings.average}
        self.term_names: list[str] = []  # of the model's loss, known after the first step

        groups: dict[float, list[Tensor]] = {}
        for name, weight in self.weights.items():
            groups.setdefault(_peak_learning_rate(net, name, settings), []).append(weight)
        self.peak_learning_rates = list(groups)
        self.optimizer = optimizer.build([{"params": group} for group in groups.values()], settings)
        # A CUDA graph would freeze a Python number, so it reads each learning rate from a tensor.
        self.learning_rates = [torch.zeros((), device=runtime.device) for _ in groups if settings.cuda_graphs]

        module: nn.Module = Objective(net)
        if runtime.processes > 1:
            # Its own first broadcast would include a frozen backbone, which only some processes may have loaded.
            for weight in self.weights.values():
                torch.distributed.broadcast(weight.detach(), 0)
            options: dict[str, Any] = {"init_sync": False, "broadcast_buffers": False, "find_unused_parameters": True}
            module = DistributedDataParallel(module, **options)
        if settings.compile:
            torch.compiler.reset()  # or earlier models of this process would use up the limit
            torch._dynamo.config.recompile_limit = MAX_SHAPES
        self.objective: Callable[..., Any] = torch.compile(module, dynamic=False) if settings.compile else module

    def set_learning_rate(self, fraction: float) -> None:
        """To this fraction of each group's peak."""
        for index, (group, peak) in enumerate(zip(self.optimizer.param_groups, self.peak_learning_rates, strict=True)):
            group["lr"] = self.learning_rates[index].fill_(fraction * peak) if self.learning_rates else fraction * peak

    def __call__(self, batch: Batch, targets: Targets) -> Tensor:
        """Learn from this process's share of a batch, and return its loss terms, in the order of `term_names`."""
        self.optimizer.zero_grad()
        with self.runtime.autocast():
            terms = self._stacked(self.objective(batch, targets))
        # The processes' gradients are averaged, and their losses should add up.
        (terms.sum() * (self.runtime.processes / self.settings.batch_size)).backward()
        if self.settings.grad_clip:
            nn.utils.clip_grad_norm_(self.weights.values(), self.settings.grad_clip)
        self.optimizer.step()
        if self.averages:
            with torch.no_grad():
                torch._foreach_lerp_([*self.averages.values()], [*self.weights.values()], 1 - self.settings.average)
        return terms.detach()

    def _stacked(self, terms: Any) -> Tensor:
        if not (isinstance(terms, dict) and terms and all(getattr(term, "ndim", 1) == 0 for term in terms.values())):
            raise SgpError("a model's loss must be a dict of named scalar tensors, such as {'entities': ...}")
        self.term_names = self.term_names or list(terms)
        if terms.keys() != set(self.term_names):
            raise SgpError(f"a model's loss must have the same terms at every step: {self.term_names}, then {[*terms]}")
        return torch.stack([terms[name].float() for name in self.term_names])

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
        for name, average in self.averages.items():
            held = self.weights[name].clone()
            self.weights[name].copy_(average)
            average.copy_(held)

    def state_dict(self) -> dict[str, Any]:
        """Keyed by the weights' names, so that it outlives a change in their order."""
        state = self.optimizer.state
        moments = {name: state[weight] for name, weight in self.weights.items() if weight in state}
        return {"moments": moments, "averages": self.averages}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        ordered = (weight for group in self.optimizer.param_groups for weight in group["params"])
        number = {weight: index for index, weight in enumerate(ordered)}
        moments = {number[self.weights[name]]: moment for name, moment in state["moments"].items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        for name, average in self.averages.items():
            average.copy_(state["averages"][name])


def _peak_learning_rate(net: SceneGraphNet, weight_name: str, settings: TrainerSettings) -> float:
    stage, _, name = weight_name.partition(".")
    if net.backbone and stage == "backbone":
        return settings.backbone_learning_rate if net.backbone.settings.source else settings.learning_rate
    factors = (
        factor for start, factor in getattr(net, stage).learning_rate_factors().items() if name.startswith(start)
    )
    return settings.learning_rate * next(factors, 1)
