"""`make benchmark`: time each stage on a part of the VG150 stand-in, and check the fast paths against the eager one.

It needs no network and no data. Each stage runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import platform
import resource
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch
from tabulate import tabulate

from benchmarks import counts, from_pixels, prediction, stages
from benchmarks.stages import FAST_PATHS, Measures
from sgp.api.config import compose
from sgp.api.sizing import sized
from sgp.cli.launch import keep_freed_memory
from sgp.data.readers.vg_reference import COUNTS, ROWS
from sgp.files import write_json
from sgp.runs.runtime import Runtime

GPI = "gpi_linguistic"
VARIANTS = (GPI, "gpi_neighbor_attention", "gpi_no_attention")


PARTS = ("gpi", "pixels")
Stage = Callable[..., None]


def measure(folder: Path, options: argparse.Namespace) -> Measures:
    device, found, ratios = Runtime.start().device.type, dict[str, Measures](), Measures()

    def stage(name: str, work: Callable[..., Measures | None], *arguments: object, may_fail: bool = False) -> None:
        """A fast path that fails is reported at the end, and does not cost the other measurements."""
        print(f"== {name} ==", file=sys.stderr)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            job = pool.submit(_with_peak_memory, work, *arguments)
            if may_fail and (error := job.exception()):
                traceback.print_exception(error)
                found[name] = {"error": repr(error)}
            elif measures := job.result():
                found[name] = measures

    if "gpi" in options.parts:
        gpi_stages(stage, folder, device, options.rows, options.jpeg_rows, options.reference_steps)
        ratios |= comparisons(found, device)
    if "pixels" in options.parts:
        pixel_stages(stage, folder / "pixels", options.run, options.images)
        ratios |= pixel_comparisons(found)
    hardware = f"{torch.get_num_threads()} CPU cores ({platform.machine()})"
    hardware += f", {torch.cuda.get_device_name()}" if device == "cuda" else ""
    setup = {
        "hardware": hardware,
        "torch": torch.__version__,
        "rows": options.rows,
        "share_of_vg150": options.rows / ROWS,
    }
    return {**setup, "comparisons": ratios, "stalls": stalls(found), "stages": found}


def gpi_stages(stage: Stage, folder: Path, device: str, rows: int, jpeg_rows: int, reference_steps: int) -> None:
    whole, tenth = folder / "whole", folder / "tenth"
    stage("feature extraction", stages.extraction, folder / "jpegs", jpeg_rows)
    for part, size, suffix in (whole, rows, ""), (tenth, rows // 10, ", a tenth"):
        stage(f"stand-in{suffix}", stages.make_store, part, size)
        stage(f"baseline{suffix}", stages.baseline, part)
        stage(f"{GPI}{suffix}", stages.context, part, GPI, [])
        if part == whole:
            stage("plain equations", partial(stages.reference, padded=False), whole, GPI, reference_steps)
        stage(f"evaluation{suffix}", stages.scoring, part, GPI)
    if device == "cuda":
        stage("padded bf16", partial(stages.reference, padded=True), whole, GPI, reference_steps)
        for variant in VARIANTS:
            for path, keys in [("", [])] * (variant != GPI) + list(FAST_PATHS[device].items()):
                name = f"{variant}, {path}" if path else variant
                stage(name, stages.context, whole, name, [f"model={variant}", *keys], may_fail=bool(path))
    stage("extraction's main thread", counts.per_extraction_batch, whole)
    if torch.backends.cuda.is_built():  # the pretend GPU needs that build, but no GPU
        stage("pretend GPU", counts.per_step, folder / "counts", may_fail=True)
    stage("agreement", stages.agreement, folder / "shapes", may_fail=True)


def pixel_stages(stage: Stage, folder: Path, run: Path | None, images: int) -> None:
    if run is None:
        stage("a run from pixels", from_pixels.make_run, folder, 10 * images)
    run = (run or folder / "run").resolve()
    stage("training from pixels", from_pixels.training, folder, run, images)
    stage("importing torch", prediction.imports)
    stage("sgp predict, a tenth", prediction.command, folder, run, images)
    stage("sgp predict", prediction.command, folder, run, 10 * images)
    stage("its backbone", prediction.backbone, run, 2 * images)
    stage("PyTorch", prediction.pytorch, run, 2 * images)
    for name, int8 in ("ONNX", False), ("ONNX in int8", True):
        stage(name, prediction.onnx, folder, run, 2 * images, int8, may_fail=True)


def _with_peak_memory(work: Callable[..., Measures | None], *arguments: object) -> Measures | None:
    keep_freed_memory()  # as every command does
    if (measures := work(*arguments)) is None:
        return None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu = {"peak_gpu_gb": torch.cuda.max_memory_allocated() / 1e9} if torch.cuda.is_available() else {}
    return {"peak_host_gb": peak / 1e9} | measures | on_gpu


def comparisons(found: dict[str, Measures], device: str) -> Measures:
    """Those that this device can give."""
    rate = {name: measures["images_per_second"] for name, measures in found.items() if "images_per_second" in measures}
    paths = {name: [key for key in rate if key.startswith(name) and "tenth" not in key] for name in VARIANTS}
    fastest = {name: max(keys, key=rate.__getitem__) for name, keys in paths.items() if keys}
    best = {name: rate[key] for name, key in fastest.items()}

    def duration(suffix: str) -> float:
        return sum(found[name + suffix]["images"] / rate[name + suffix] for name in ("baseline", GPI, "evaluation"))

    growth = found[GPI]["images"] / found[f"{GPI}, a tenth"]["images"]
    rows = {f"{fastest[GPI]}, times the plain equations": best[GPI] / rate["plain equations"]}
    if device == "cuda":
        rows[f"{fastest[GPI]}, times a padded batch in bf16"] = best[GPI] / rate["padded bf16"]
        rows["Four models at VG150's size, minutes"] = _minutes(found, rate, best)
    return rows | {
        "Extraction, % of the bare backbone's speed": 100 * found["feature extraction"]["share"],
        "Time for ten times the images": duration("") / duration(", a tenth") * 10 / growth,
    }


def pixel_comparisons(found: dict[str, Measures]) -> Measures:
    rate = {name: measures["images_per_second"] for name, measures in found.items() if "images_per_second" in measures}
    training, few, many = found["training from pixels"], found["sgp predict, a tenth"], found["sgp predict"]
    worker, first = training["one_worker"], min(each["seconds_to_first_graph"] for each in (few, many))
    return {
        "Training from pixels, % of the bare network's speed": 100
        * training["images_per_second"]
        / training["bare_images_per_second"],
        "One worker's augmented batches, % of plain ones": 100 * worker["augmented_batches"] / worker["batches"],
        "The same, % of decoding alone": 100 * worker["augmented_batches"] / worker["decoding"],
        "sgp predict, % of its bare backbone's speed": 100 * rate["sgp predict"] / rate["its backbone"],
        "Its first graph, times importing torch and torchvision": first / found["importing torch"]["seconds"],
        "Its time for ten times the images": many["seconds"] / few["seconds"],
        "Its peak memory for ten times the images": many["peak_host_gb"] / few["peak_host_gb"],
    } | {f"{name}, times PyTorch": rate[name] / rate["PyTorch"] for name in rate if name.startswith("ONNX")}


def stalls(found: dict[str, Measures]) -> Measures:
    """What would keep a GPU waiting."""
    measures = found.get("extraction's main thread", {}) | found.get("pretend GPU", {})
    return {name: value for name, value in measures.items() if not name.startswith(("peak_", "error"))}


def _minutes(found: dict[str, Measures], rate: dict[str, float], best: dict[str, float]) -> float:
    """From JPEGs to the test table, without early stopping. Every model is taken to be as slow to score as GPI."""
    train, val, test = (COUNTS[split].images for split in ("train", "val", "test"))
    total = (train + val + test) * (1 / rate["feature extraction"] + 1 / found["baseline"]["export_images_per_second"])
    for model, images_per_second in {"baseline": rate["baseline"], **best}.items():
        epochs = sized(compose("train", [f"model={model}"]), train)["trainer"]["epochs"]
        total += epochs * train / images_per_second + ((epochs + 1) * val + test) / rate["evaluation"]
    return total / 60


def main() -> None:
    gpu = Runtime.start().device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=PARTS, help="the paper's pipeline; experiment=small"
    )
    parser.add_argument("--run", type=Path, help="a trained run for the part pixels, in place of random weights")
    parser.add_argument("--images", type=int, default=20, help="for the shorter stages of the part pixels")
    parser.add_argument("--rows", type=int, default=30_000 if gpu else 4000, help=f"of the stand-in's {ROWS:,}")
    parser.add_argument("--jpeg-rows", type=int, default=20_000 if gpu else 60, help="the same, for extraction")
    parser.add_argument("--reference-steps", type=int, default=50 if gpu else 15, help="of the plain equations")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    options = parser.parse_args()
    if options.rows < 400 or options.jpeg_rows < 20 or options.images < 4 or options.reference_steps < 1:
        parser.error("the least sizes are --rows 400 --jpeg-rows 20 --images 4 --reference-steps 1")

    with tempfile.TemporaryDirectory() as folder:
        result = measure(Path(folder), options)
    write_json(options.out, result)
    columns = ["images", "images_per_second", "peak_host_gb", *["peak_gpu_gb"] * gpu]
    timed = [[name, *map(measures.get, columns)] for name, measures in result["stages"].items() if "images" in measures]
    print(f"{result['hardware']}; {result['share_of_vg150']:.1%} of the stand-in\n")
    print(tabulate(timed, ["stage", *columns], floatfmt=",.1f"), end="\n\n")
    for section in ("comparisons", "stalls"):
        print(tabulate(result[section].items(), [section, ""], floatfmt=",.2f"), end="\n\n")
    if recalls := result["stages"].get("agreement", {}).get("val_recall", {}):
        print(tabulate([[path, *seeds] for path, seeds in recalls.items()], ["val recall on shapes, seed", *"012"]))
    print(f"\nWrote {options.out}")
    if failed := [f"{name}: {measures['error']}" for name, measures in result["stages"].items() if "error" in measures]:
        sys.exit(f"error: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
