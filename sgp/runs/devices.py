"""Which device a command uses, and why."""

import logging
import os
import re
import shutil
import warnings

import torch

from sgp.errors import SgpError

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/{}"
OLD_WHEEL, NEW_WHEEL = "cu126", "cu130"  # CUDA 13 needs compute capability 7.5 and driver 580, or later


def choose_device(name: str) -> tuple[torch.device, str]:
    """The device for a value of `trainer.device`, and the reason."""
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise SgpError(f"trainer.device={name} is not a choice; the choices are: auto, cpu, cuda, cuda:N, mps")
    if name == "cpu":
        return CPU, "as trainer.device asks"
    if name in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps"), "Apple's GPU, on which sgp is untested; trainer.device=cpu avoids it"
    if name == "mps":
        raise SgpError("trainer.device=mps, but torch sees no Apple GPU")
    device = torch.device("cuda", int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0")))
    with warnings.catch_warnings(action="ignore"):  # torch's own do not say what to do
        available, count = torch.cuda.is_available(), torch.cuda.device_count()
        if available and device.index >= count:
            raise SgpError(f"trainer.device={name} needs GPU {device.index}, but torch sees {count} GPUs")
        problem = _kernel_problem(device) if available else _driver_problem(count)
    if available and not problem:
        return device, "the GPU that torch found" if name == "auto" else "as trainer.device asks"
    if name != "auto":
        raise SgpError(f"trainer.device={name}, but {problem or 'torch sees no GPU'}")
    if problem:
        log.warning("The GPU is not used: %s", problem, extra={"once": True})
    return CPU, "since torch cannot use the GPU" if problem else "since torch sees no GPU"


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8  # is_bf16_supported asks the current GPU
    return device.type == "cpu" and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def usable_cores() -> int:
    """Those that this process may run on, which under a scheduler are fewer than the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))


def _driver_problem(gpus: int) -> str | None:
    """Why torch finds no usable GPU on a machine that has one. Counting GPUs works even with an old driver."""
    if gpus:
        return f"the NVIDIA driver is too old for torch {torch.__version__}. Run: {INSTALL.format(OLD_WHEEL)}"
    if not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        return f"torch {torch.__version__} is built without CUDA. Run: {INSTALL.format(OLD_WHEEL)}"
    return None


def _kernel_problem(device: torch.device) -> str | None:
    """torch calls a GPU available even if it has no kernels for it, so run one."""
    try:
        torch.zeros(1, device=device).add(1).cpu()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise SgpError(f"{device} cannot be used ({str(error).splitlines()[0]}): set trainer.device") from error
        major, minor = torch.cuda.get_device_capability(device)
        wheel = INSTALL.format(OLD_WHEEL if major < 10 else NEW_WHEEL)
        return f"torch {torch.__version__} has no kernels for a GPU of compute capability {major}.{minor}. Run: {wheel}"
    return None
