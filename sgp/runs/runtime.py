"""Where and how a command computes: its device, its precision, and the other processes under torchrun."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, Self, TypeVar

import torch
import torch.distributed as dist
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from sgp.errors import SgpError
from sgp.models.backbones.backbone import Backbone
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.runs.devices import choose_device, has_native_bf16, usable_cores
from sgp.settings import call

log = logging.getLogger(__name__)

Precision = Literal["auto", "fp32", "bf16"]
A = TypeVar("A")
B = TypeVar("B")
M = TypeVar("M", bound=torch.nn.Module)
RUNTIME_SETTINGS = ("device", "precision", "workers", "extraction_batch", "cache_gb")
PATIENCE = timedelta(hours=2)  # how long the others wait while process 0 works alone, as on word vectors


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool = False  # for training steps; scores are always computed in fp32
    workers: int = 0  # threads
    augmenting_workers: int = 0  # processes
    extraction_batch: int = 4  # images at once through a frozen backbone
    cache_gb: float = 4  # the most for one cache, other than of annotated boxes' features; 0 for no cache at all
    rank: int = 0
    processes: int = 1
    precision: Precision = "fp32"  # as asked for
    reason: str = ""  # why this device

    @classmethod
    def start(
        cls,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        workers: NonNegativeInt | None = None,
        extraction_batch: PositiveInt | None = None,
        cache_gb: NonNegativeFloat = 4,
    ) -> Self:
        """For this process alone. It changes no setting of torch's, so it is safe inside anyone's program."""
        chosen, reason = choose_device(device)
        usual = min(16, usable_cores())
        beside_a_step = usual // 4 if chosen.type == "cpu" else usual  # they take their cores from a step on the CPU
        return cls(
            chosen,
            bf16=precision == "bf16" or (precision == "auto" and chosen.type == "cuda" and has_native_bf16(chosen)),
            workers=usual if workers is None else workers,
            augmenting_workers=beside_a_step if workers is None else workers,
            extraction_batch=extraction_batch or (64 if chosen.type == "cuda" else 2),
            cache_gb=cache_gb,
            precision=precision,
            reason=reason,
        )

    @classmethod
    def configured(cls, trainer: Mapping[str, Any]) -> Self:
        """For a command, from its `trainer` section. It names the device and, under torchrun, joins the others."""
        processes = int(os.environ.get("WORLD_SIZE", 1))
        if str(trainer["device"]).startswith("cuda:") and int(os.environ.get("LOCAL_WORLD_SIZE", processes)) > 1:
            raise SgpError(
                f"trainer.device={trainer['device']} would put every process on one GPU: "
                "under torchrun, leave it at auto and choose the GPUs with CUDA_VISIBLE_DEVICES"
            )
        runtime = call(cls.start, settings={key: trainer[key] for key in RUNTIME_SETTINGS}, key="trainer")
        log.info("Device: %s, %s", runtime.device, runtime.reason, extra={"once": True})
        if on_gpu := runtime.device.type == "cuda":
            torch.cuda.set_device(runtime.device)
        if processes == 1:
            return runtime
        if not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=PATIENCE)
        return replace(runtime, rank=dist.get_rank(), processes=processes)

    @property
    def is_main(self) -> bool:
        """Process 0 alone writes files and logs."""
        return self.rank == 0

    @property
    def generator(self) -> torch.Generator:
        """The one that dropout draws from."""
        return (
            torch.cuda.default_generators[self.device.index] if self.device.type == "cuda" else torch.default_generator
        )

    def uses_bf16(self, backbone: BackboneSettings) -> bool:
        """With precision=auto, a backbone that was trained on in fp32 stays there, and a CPU trains nothing in bf16."""
        if self.precision != "auto":
            return self.bf16
        suits_device = self.device.type == "cuda" or not backbone.has_own_weights
        return suits_device and not backbone.fp32 and has_native_bf16(self.device)

    def to_host(self, tensors: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], Callable[[], None] | None]:
        """Start copies to the host. If a function comes with them, call it before reading them, from any thread."""
        if self.device.type != "cuda" or self.processes > 1:
            return [tensor.cpu() for tensor in tensors], None
        copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        return copies, torch.cuda.current_stream(self.device).record_event().synchronize

    def place(self, module: M) -> M:
        """Move a model to the device, and set its backbones' precision."""
        for layer in module.modules():
            if isinstance(layer, Backbone):
                layer.bf16 = self.uses_bf16(layer.settings)
        return module.to(self.device)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def on_main(self, work: Callable[[], A]) -> A:
        """Process 0 does the work while the others wait, and all get its result or its refusal."""
        if self.processes == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except SgpError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], SgpError):
            raise outcome[0]
        return outcome[0]

    def gather(self, value: A) -> list[A]:
        """Every process's value, on every process."""
        values = [value] * self.processes
        if self.processes > 1:
            dist.all_gather_object(values, value)
        return values

    def highest(self, value: int) -> int:
        """Of every process's value. It passes between the hosts, so it waits for no GPU."""
        shared = torch.tensor(value)
        if self.processes > 1:
            dist.all_reduce(shared, dist.ReduceOp.MAX)
        return int(shared)

    def share_out(self, items: Sequence[A], work: Callable[[Sequence[A]], Iterable[B]]) -> Iterator[tuple[A, B]]:
        """Each process does `work` on its share of the items; process 0 yields all results, in the items' order.

        Every process must run this iterator to its end.
        """
        if self.processes == 1:
            yield from zip(items, work(items), strict=True)
            return
        results = iter(work(items[self.rank :: self.processes]))
        for start in range(0, len(items), self.processes):
            gathered: list[Any] = [None] * self.processes
            dist.gather_object(next(results, None), gathered if self.is_main else None)
            if self.is_main:
                yield from zip(items[start : start + self.processes], gathered, strict=False)


@contextmanager
def out_of_memory_advice(setting: str) -> Iterator[None]:
    """Name the setting to lower when a GPU's or the host's allocator gives up."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise SgpError(f"out of memory: lower {setting}") from error
        raise
