"""The speed of `sgp predict`, against its bare backbone, and ONNX against PyTorch.

    python -m benchmarks.prediction RUN FOLDER_OF_JPEGS [--count 20] [--parts predict onnx]

RUN has a detector of its own. Everything runs on the CPU in fp32, on all cores. A time is wall-clock seconds an image,
and leaves out start-up and the first two images; `command_seconds` leaves out nothing.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

import sgp
from sgp.data.examples import Canvas
from sgp.data.images import load_image
from sgp.runs.detectors import finder_of
from sgp.runs.run import Run

ROOT = Path(__file__).resolve().parents[1]
BATCH = 2  # what `sgp predict` takes on a CPU; the first batch warms up
TOP = 20
TIE = 0.005  # scores closer than this share are tied: features are rounded to half precision, which has 0.001
CPU = ("trainer.device=cpu", "trainer.precision=fp32", "logger=none")


def measure(run: Path, folder: Path, count: int, parts: Sequence[str], onnx: Path | None = None) -> dict[str, Any]:
    files = sorted(folder.rglob("*.jpg"))[:count]
    if len(files) < count or count <= BATCH or count % BATCH:
        sys.exit(f"--count must be even, above {BATCH}, and at most the number of JPEG files in {folder}")
    images, results = [load_image(file, upright=True) for file in files], {"threads": torch.get_num_threads()}
    with TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "images").mkdir()
        for index, file in enumerate(files):
            shutil.copy(file, scratch / "images" / f"{index}.jpg")
        if "predict" in parts:
            ours, bare = time_command(run, scratch, count), time_backbone(run, images)
            results["predict"] = ours | {"bare_backbone": bare, "share_of_backbone_speed": bare / ours["seconds"]}
        if "onnx" in parts:
            if not onnx:
                start(scratch, "export", f"checkpoint={run}", "run_dir=export").wait()
            results["onnx"] = compare_onnx(run, onnx or scratch / "export/model.onnx", images)
    return results


def start(scratch: Path, *arguments: str) -> subprocess.Popen[bytes]:
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "-m", "sgp", *arguments], cwd=scratch, env=environment, stdout=sys.stderr)


def time_command(run: Path, scratch: Path, count: int) -> dict[str, float]:
    """From outside, by when each line of graphs.jsonl appears."""
    graphs, times, began = scratch / "out/graphs.jsonl", [], time.perf_counter()
    job = start(scratch, "predict", f"checkpoint={run}", "images=images", "drawings=none", "run_dir=out", *CPU)
    while job.poll() is None:
        time.sleep(0.02)
        lines = graphs.read_bytes().count(b"\n") if graphs.exists() else 0
        times += [time.perf_counter()] * (lines - len(times))
    if job.returncode or len(times) != count:
        sys.exit("sgp predict failed")
    shutil.rmtree(graphs.parent)
    return {"seconds": (times[-1] - times[BATCH - 1]) / (count - BATCH), "command_seconds": time.perf_counter() - began}


@torch.no_grad()
def time_backbone(run: Path, images: Sequence[Image.Image]) -> float:
    """The detector's network alone, on normalised tensors that are in memory."""
    if (finder := finder_of(Run.open(run).load_network())) is None:
        sys.exit(f"{run} has no detector of its own")
    backbone = finder.backbone
    pixels = torch.cat([backbone.settings.canvas(image, image.size).pixels for image in images])
    batches = ((pixels - backbone.mean) / backbone.std).split(BATCH)
    return timed(backbone.load(), batches, warm_up=1)[1] / BATCH


def timed(function: Callable[[Any], Any], items: Sequence[Any], warm_up: int) -> tuple[list[Any], float]:
    """Every result, and the mean seconds for those after the first `warm_up`."""
    results = [function(item) for item in items[:warm_up]]
    began = time.perf_counter()
    results += [function(item) for item in items[warm_up:]]
    return results, (time.perf_counter() - began) / (len(items) - warm_up)


def compare_onnx(run: Path, path: Path, images: Sequence[Image.Image]) -> dict[str, Any]:
    """Each gets one decoded image at a time, and resizes it."""
    import onnxruntime

    predictor = sgp.load(run, device="cpu", precision="fp32")
    expected, torch_seconds = timed(predictor.predict, images, BATCH)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    found, seconds = timed(lambda image: onnx_graph(session, image, predictor.vocabulary), images, BATCH)
    pairs = list(zip(found, expected, strict=True))
    return {
        "images": len(images),
        "same_triples_in_order": sum(a.triples(TOP) == b.triples(TOP) and same_triples(a, b) for a, b in pairs),
        "same_triples_ties_aside": sum(same_triples(a, b) and same_triples(b, a) for a, b in pairs),
        "seconds": seconds,
        "torch_seconds": torch_seconds,
        "megabytes": path.stat().st_size / 1e6,
    }


def onnx_graph(session: Any, image: Image.Image, vocabulary: Any) -> sgp.SceneGraph:
    canvases = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["canvases"]
    feed = {name: np.asarray(Canvas(**canvas).paint(image, image.size)) for name, canvas in canvases.items()}
    names = ["boxes", "labels", "relations", "label_scores", "relation_scores"]
    return sgp.SceneGraph(vocabulary, *session.run(names, feed | {"image_size": np.array(image.size, np.int64)}))


def same_triples(first: sgp.SceneGraph, second: sgp.SceneGraph) -> bool:
    """Whether `second` has each of the best triples of `first`, on the same boxes, and with a tied score."""

    def same(a: Any, b: Any) -> bool:
        return (
            (a.subject, a.predicate, a.object) == (b.subject, b.predicate, b.object)
            and abs(a.score - b.score) <= TIE * b.score
            and np.allclose(first.boxes[list(a[:2])], second.boxes[list(b[:2])], atol=0.5)
        )

    ours, theirs = first.relationships(top=TOP), second.relationships()
    return len(ours) == len(theirs[:TOP]) and all(any(same(a, b) for b in theirs) for a in ours)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for argument in ("run", "folder"):
        parser.add_argument(argument, type=lambda text: Path(text).resolve())
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--parts", nargs="+", choices=("predict", "onnx"), default=("predict", "onnx"))
    parser.add_argument("--onnx", type=Path, help="the run's model.onnx, if it is exported already")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
