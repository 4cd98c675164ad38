"""The stages of `make benchmark` for a run that finds its own boxes, on the CPU in fp32.

Times leave out the first two images, which warm up.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import torch

import sgp
from benchmarks.stages import Measures, seconds
from sgp.apps.export.onnx_session import OnnxSession
from sgp.data.images import load_image
from sgp.data.store import Store
from sgp.runs.detectors import finder_of
from sgp.runs.run import Run

ROOT = Path(__file__).resolve().parents[1]
WARM_UP = 2
CPU = ("trainer.device=cpu", "trainer.precision=fp32", "logger=none")


def command(folder: Path, run: Path, count: int) -> Measures:
    """`sgp predict`, watched from outside, by when each line of final.jsonl appears."""
    (images := folder / f"images-{count}").mkdir(parents=True)
    for index, file in enumerate(_files(run, count)):
        shutil.copy(file, images / f"{index:06}{file.suffix}")
    lines, times, began = folder / f"graphs-{count}/final.jsonl", [], time.perf_counter()
    job = _start("predict", f"checkpoint={run}", f"images={images}", "drawings=none", f"run_dir={lines.parent}", *CPU)
    while not (ended := os.wait4(job.pid, os.WNOHANG))[0]:
        time.sleep(0.02)
        written = lines.read_bytes().count(b"\n") if lines.exists() else 0
        times += [time.perf_counter()] * (written - len(times))
    job.returncode = os.waitstatus_to_exitcode(ended[1])
    if job.returncode or len(times) != count:
        raise RuntimeError("sgp predict failed")
    return {
        "images": count,
        "images_per_second": (count - WARM_UP) / (times[-1] - times[WARM_UP - 1]),
        "seconds": time.perf_counter() - began,
        "seconds_to_first_graph": times[0] - began,
        "peak_host_gb": ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def imports() -> Measures:
    """The process ends without tidying up, since a first graph does not wait for that either."""
    program = [sys.executable, "-c", "import os, torch, torchvision; os._exit(0)"]
    return {"seconds": median(seconds(lambda: subprocess.run(program, check=True)) for _ in range(3))}


@torch.no_grad()
def backbone(run: Path, count: int) -> Measures:
    """The detector's backbone alone, on normalised tensors that are in memory."""
    finder = finder_of(Run.open(run).load_network())
    assert finder and finder.backbone
    stage = finder.backbone
    pixels = [stage.settings.canvas(image, image.size).pixels for image in _images(run, count)]
    return _rate(stage.load(), [(each - stage.mean) / stage.std for each in pixels])


def pytorch(run: Path, count: int) -> Measures:
    """From decoded images, one at a time, as `onnx` is."""
    return _rate(sgp.load(run, device="cpu", precision="fp32").predict, _images(run, count))


def onnx(folder: Path, run: Path, count: int, int8: bool) -> Measures:
    """The export logs what 8 bits cost in F1."""
    file = folder / f"onnx-{int8}/model.onnx"
    if _start("export", f"checkpoint={run}", f"int8={int8}", f"run_dir={file.parent}").wait():
        raise RuntimeError("sgp export failed")
    return _rate(OnnxSession(file), _images(run, count)) | {"megabytes": file.stat().st_size / 1e6}


def _rate(work: Callable[[Any], object], items: Sequence[Any]) -> Measures:
    times = [seconds(lambda item=item: work(item)) for item in items]
    return {"images": len(items), "images_per_second": len(items[WARM_UP:]) / sum(times[WARM_UP:])}


def _files(run: Path, count: int) -> list[Path]:
    """Of the run's val split, repeated if there are too few."""
    return [*islice(cycle(Store.open(Run.open(run).store_path).image_paths("val")), count)]


def _images(run: Path, count: int) -> list[Any]:
    return [load_image(file, upright=True) for file in _files(run, count)]


def _start(*arguments: str) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-m", "sgp", *arguments], env=environment, stdout=sys.stderr)
