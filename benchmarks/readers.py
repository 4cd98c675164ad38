"""Time and peak memory of the GQA, PSG and Open Images readers, on generated files of about the real sizes.

    python -m benchmarks.readers [--fraction F] [--parts gqa psg open_images]

Each figure is of one whole `sgp preprocess`, without images and without the report. Generating is not timed.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.preprocess import Measurements, prepared
from scripts.make_standin import long_tail

IMAGES = {"gqa": 85_638, "psg": 48_749, "open_images": 570_000}


def measure(fraction: float = 1.0, parts: Sequence[str] = tuple(IMAGES)) -> Measurements:
    results = {}
    for source, write in (("gqa", _gqa), ("psg", _psg), ("open_images", _open_images)):
        if source in parts:
            with prepared(source, write, round(fraction * IMAGES[source])) as run:
                results[source] = run()
    return results


def _scenes(count: int, boxes: int, relations: int, labels: int, predicates: int) -> Iterator[tuple[list, list]]:
    """Each image's rows of label, x, y, width and height, and its rows of subject, object and predicate."""
    random = np.random.default_rng(0)
    for start in range(0, count, 1000):
        images = min(1000, count - start)
        names = random.choice(labels, (images, boxes, 1), p=long_tail(labels, 1.0))
        entities = np.dstack([names, random.integers((0, 0, 9, 9), (375, 250, 125, 125), (images, boxes, 4))])
        words = random.choice(predicates, (images, relations, 1), p=long_tail(predicates, 1.0))
        rows = np.dstack([random.integers(boxes, size=(images, relations, 2)), words])
        yield from zip(entities.tolist(), rows.tolist(), strict=True)


def _gqa(root: Path, count: int) -> None:
    """17 objects and 51 relations an image, with 1,703 labels and 310 predicates."""
    root.mkdir()
    with (root / "train_sceneGraphs.json").open("w") as file:
        for number, (entities, rows) in enumerate(_scenes(count, 17, 51, 1703, 310)):
            objects = [
                {"name": f"label {c}", "x": x, "y": y, "w": w, "h": h, "attributes": ["white"], "relations": []}
                for c, x, y, w, h in entities
            ]
            for subject, object_, predicate in rows:
                objects[subject]["relations"].append({"name": f"to the {predicate} of", "object": f"100{object_}"})
            scene = {"width": 500, "height": 375, "objects": {f"100{n}": each for n, each in enumerate(objects)}}
            file.write(f'{", " if number else "{"}"{number}": {json.dumps(scene)}')
        file.write("}")


def _psg(root: Path, count: int) -> None:
    """11 segments and 6 relations an image, with 133 labels and 56 predicates."""
    root.mkdir()
    with (root / "psg.json").open("w") as file:
        file.write('{"data": [')
        for number, (entities, rows) in enumerate(_scenes(count, 11, 6, 133, 56)):
            image = {"image_id": str(number), "file_name": f"train2017/{number}.jpg", "width": 500, "height": 375}
            boxes = [{"bbox": [x, y, x + w, y + h], "bbox_mode": 0, "category_id": c} for c, x, y, w, h in entities]
            segments = [{"id": 1, "category_id": c, "iscrowd": 0, "isthing": 1, "area": 999} for c, *_ in entities]
            record = image | {"annotations": boxes, "segments_info": segments, "relations": rows}
            file.write(", " * (number > 0) + json.dumps(record))
        sizes = {"thing_classes": 80, "stuff_classes": 53, "predicate_classes": 56}
        lists = {key: [f"{key} {n}" for n in range(size)] for key, size in sizes.items()}
        file.write("], " + json.dumps(lists | {"test_image_ids": list(map(str, range(count // 22)))})[1:])


def _open_images(root: Path, count: int) -> None:
    """Six rows an image. A quarter of the images have three relations, and all other rows are attributes."""
    root.mkdir()
    with (root / "train-annotations-vrd.csv").open("w") as file:
        print(
            "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel", file=file
        )
        for number, (entities, rows) in enumerate(_scenes(count, 4, 6, 288, 30)):
            boxes = [f"{x / 500:f},{(x + w) / 500:f},{y / 375:f},{(y + h) / 375:f}" for _, x, y, w, h in entities]
            for row, (s, o, p) in enumerate(rows):
                predicate = f"predicate_{p}" if number % 4 == 0 and row < 3 else "is"
                file.write(
                    f"{number:016x},/m/0{entities[s][0]},/m/0{entities[o][0]},{boxes[s]},{boxes[o]},{predicate}\n"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each data set's size")
    parser.add_argument("--parts", nargs="+", choices=IMAGES, default=tuple(IMAGES))
    print(json.dumps(measure(**vars(parser.parse_args())), indent=2))
