"""What `sgp predict track=true` makes of generated videos.

python -m benchmarks.tracking stills FILE.h5    # writes a store of frames from other videos of shapes, to train on
python -m benchmarks.tracking shapes RUN        # a run on that store, or on `shapes`: shapes move, cross and part
python -m benchmarks.tracking pan RUN           # any run with a detector: its val images drift by a pixel a frame
"""

import argparse
import csv
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from io import BytesIO
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
from PIL import Image

from sgp.api.config import compose, overrides_of
from sgp.api.predict import predict
from sgp.data.images import load_image
from sgp.data.readers import shapes
from sgp.data.store import Origin, Store, write_store
from sgp.evaluation.matching import iou
from sgp.graph import Graphs, SceneGraph
from sgp.runs.run import Run

FRAMES = 40
LEAST_FRAMES, TOLERANCE = 8, 3  # of a true event that counts, and of its start and end


def write_stills(store: Path) -> None:
    """Unlike the scenes of `shapes`, these show objects that cover each other."""
    random, images, splits = np.random.default_rng(1), store.with_suffix(".images"), {}
    images.mkdir(parents=True)
    for split, count in ("train", 2000), ("val", 100):
        frames = (_moving_scene(random)[random.integers(FRAMES)] for _ in range(count))
        graphs = [replace(each, image_id=f"{split}-{i}", file=f"{split}-{i}.png") for i, each in enumerate(frames)]
        for graph in graphs:
            (images / graph.file).write_bytes(shapes._paint(graph, random))
        splits[split] = Graphs.of(shapes.VOCABULARY, graphs)
    write_store(store, shapes.VOCABULARY, splits, Origin("shapes", "Moving shapes"), images)


def moving_shapes(run: Path, count: int, folder: Path) -> dict[str, float]:
    random = np.random.default_rng(0)
    videos = [_moving_scene(random) for _ in range(count)]
    for index, video in enumerate(videos):
        painted = (shapes._paint(graph, np.random.default_rng(index)) for graph in video)
        _write(folder / f"videos/{index:04}.mov", (Image.open(BytesIO(each)) for each in painted))
    lines, events = _predicted(run, folder, track=True)
    kept, errors, in_view, crossed = [], [], [], 0
    for video, (file, frames) in zip(videos, lines.items(), strict=True):
        ids = _ids(video, frames)
        kept += [len(each) == 1 for each in ids]
        crosses = np.max([_overlaps(graph) for graph in video], axis=0) > 0.3
        crossed += crosses.sum()
        found = defaultdict(list)
        for row in (row for row in events if row["file"] == file):
            key = int(row["subject_id"]), int(row["object_id"]), row["predicate"]
            found[key].append([int(row["start_frame"]), int(row["end_frame"])])
        for (s, o, p), span in _true_events(video):
            spans = [each for i in ids[s] for j in ids[o] for each in found[i, j, shapes.VOCABULARY.predicates[p]]]
            errors.append(min((np.abs(np.subtract(each, span)).max() for each in spans), default=FRAMES))
            in_view.append(not crosses[[s, o]].any())
    return {
        "objects": len(kept),
        "of which cross another": int(crossed),
        "% with one id": 100 * np.mean(kept),
        "true events": len(errors),
        f"% with both ends within {TOLERANCE} frames": 100 * np.mean(np.less_equal(errors, TOLERANCE)),
        "the same, of objects that cross none": 100 * np.mean(np.less_equal(errors, TOLERANCE)[in_view]),
        "median of the worse end, in frames": np.median(errors),
    }


def panned(run: Path, count: int, folder: Path) -> dict[str, float]:
    """The share of frames that have their video's commonest graph. Without ids, labels and triples must be equal."""
    for index, path in enumerate(Store.open(Run.open(run).store_path).image_paths("val")[:count]):
        image = np.pad(load_image(path, upright=True), [(0, 0), (FRAMES, FRAMES), (0, 0)], "edge")
        _write(folder / f"videos/{index:04}.mov", (Image.fromarray(image[:, x : x - FRAMES]) for x in range(FRAMES)))

    def graph(line: dict[str, Any]) -> str:
        nodes = [(each.get("id"), each["label"]) for each in line["entities"]]
        edges = [(nodes[each["subject"]], each["predicate"], nodes[each["object"]]) for each in line["relations"]]
        return str([sorted(map(str, each)) for each in (nodes, edges)])

    def steadiness(track: bool) -> float:
        videos = _predicted(run, folder, track=track)[0].values()
        return 100 * np.mean([max(Counter(map(graph, frames)).values()) / len(frames) for frames in videos])

    return {"% of frames with one graph": steadiness(True), "without tracking": steadiness(False)}


def _moving_scene(random: np.random.Generator) -> list[SceneGraph]:
    """Four shapes, each on a straight line to a place of its own."""
    scene = shapes._scene(random)
    start, sides = scene.boxes[:4], np.diff(scene.boxes[:4, ::2])
    shift = np.tile(random.uniform(0, shapes.SIZE - sides, (4, 2)) - start[:, :2], 2)
    boxes = [start + (shift * share).round() for share in np.linspace(0, 1, FRAMES)]
    return [replace(scene, boxes=each, labels=scene.labels[:4], relations=shapes.relate(each)) for each in boxes]


def _overlaps(graph: SceneGraph) -> np.ndarray:
    return (iou(graph.boxes[:, None], graph.boxes) * (1 - np.eye(len(graph.boxes)))).max(1)


def _ids(video: list[SceneGraph], frames: list[dict[str, Any]]) -> list[set[int]]:
    """Those of each object, in the frames where nothing covers it."""
    ids: list[set[int]] = [set() for _ in video[0].boxes]
    for graph, line in zip(video, frames, strict=True):
        overlap = iou(graph.boxes[:, None], np.array([each["box"] for each in line["entities"]]).reshape(-1, 4))
        for row in np.flatnonzero((overlap >= 0.5).any(1) & (_overlaps(graph) == 0)):
            ids[row].add(line["entities"][overlap[row].argmax()]["id"])
    return ids


def _true_events(video: list[SceneGraph]) -> Iterator[tuple[tuple[int, ...], tuple[int, int]]]:
    edges = [set(map(tuple, graph.relations.tolist())) for graph in video]
    for edge in set().union(*edges):
        for holds, group in groupby(range(FRAMES), lambda frame, edge=edge: edge in edges[frame]):
            if len(frames := list(group)) >= LEAST_FRAMES and holds:
                yield edge, (frames[0], frames[-1])


def _write(path: Path, images: Iterable[Image.Image]) -> None:
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate=30, pix_fmt="rgb24", options={"compression_level": "1"})
        for number, image in enumerate(images):
            if not number:
                stream.width, stream.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def _predicted(run: Path, folder: Path, *, track: bool) -> tuple[dict[str, list[Any]], list[dict[str, str]]]:
    """The lines of each video, and the events."""
    keys = {"checkpoint": run, "images": folder / "videos", "run_dir": (out := folder / str(track)), "track": track}
    predict(compose("predict", overrides_of(["frame_step=1", "drawings=none"], keys)))
    lines = map(json.loads, (out / "final.jsonl").read_bytes().splitlines())
    events = csv.DictReader((out / "events.csv").read_text(encoding="utf-8").splitlines()) if track else []
    return {file: list(frames) for file, frames in groupby(lines, lambda line: line["file"])}, list(events)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["stills", *(kinds := {"shapes": moving_shapes, "pan": panned})])
    parser.add_argument("path", type=Path)
    parser.add_argument("--videos", type=int, default=20)
    options = parser.parse_args()
    if options.kind == "stills":
        write_stills(options.path)
    else:
        with TemporaryDirectory() as name:
            print(json.dumps(kinds[options.kind](options.path, options.videos, Path(name)), indent=2))
