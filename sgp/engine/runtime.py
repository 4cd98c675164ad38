"""Where and how a command computes: its device, its precision, and the other processes under torchrun."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, Self, TypeVar

import torch
import torch.distributed as dist
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from sgp.errors import SgpError
from sgp.models.backbones.backbone import Backbone
from sgp.settings import call

A = TypeVar("A")
B = TypeVar("B")
M = TypeVar("M", bound=torch.nn.Module)
RUNTIME_SETTINGS = ("device", "precision", "workers", "extraction_batch", "cache_gb")
PATIENCE = timedelta(hours=2)  # how long the others wait while process 0 works alone, as on word vectors


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool = False  # for training steps and frozen backbones; scores are always computed in fp32
    workers: int = 0
    extraction_batch: int = 4  # images at once through a frozen backbone
    cache_gb: float = 4  # the most for one cache of feature maps, or on detected boxes
    rank: int = 0
    processes: int = 1

    @classmethod
    def start(
        cls,
        *,
        device: str = "auto",
        precision: Literal["auto", "fp32", "bf16"] = "auto",
        workers: NonNegativeInt | None = None,
        extraction_batch: PositiveInt | None = None,
        cache_gb: NonNegativeFloat = 4,
    ) -> Self:
        """Choose the device and, under torchrun, join the other processes."""
        chosen = _choose_device(device)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        processes = int(os.environ.get("WORLD_SIZE", 1))
        if processes > 1 and not dist.is_initialized():
            dist.init_process_group("cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo", timeout=PATIENCE)
        native = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return cls(
            chosen,
            bf16=precision == "bf16" or (precision == "auto" and native),
            workers=min(16, os.cpu_count() or 1) if workers is None else workers,
            extraction_batch=extraction_batch or (64 if chosen.type == "cuda" else 2),
            cache_gb=cache_gb,
            rank=dist.get_rank() if processes > 1 else 0,
            processes=processes,
        )

    @classmethod
    def configured(cls, trainer: Mapping[str, Any]) -> Self:
        """From a command's `trainer` section, which may have other keys too."""
        return call(cls.start, settings={key: trainer[key] for key in RUNTIME_SETTINGS}, key="trainer")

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

    def place(self, module: M) -> M:
        """Move a model to the device, and set its backbones' precision."""
        for layer in module.modules():
            if isinstance(layer, Backbone):
                layer.bf16 = self.bf16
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


def _choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise SgpError(f"trainer.device={name} is not a choice; the choices are: auto, cpu, cuda, cuda:N")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise SgpError(f"trainer.device={name} needs GPU {index}, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


@contextmanager
def out_of_memory_advice(setting: str) -> Iterator[None]:
    """Name the setting to lower when a GPU's or the host's allocator gives up."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            raise SgpError(f"out of memory: lower {setting}") from error
        raise
