"""Predicted graphs as Label Studio's pre-annotations, with the labelling setup that they need."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from sgp.data.graph_file import read_graphs
from sgp.data.images import image_size
from sgp.data.readers.label_studio_images import LOCAL_FILES
from sgp.errors import SgpError
from sgp.files import write_json, write_text
from sgp.graph import UNKNOWN, SceneGraph, Vocabulary

TASKS, SETUP = "label_studio.json", "label_studio.xml"
IMAGE_TAG, LABELS_TAG = "image", "label"  # the names in the setup


def local_files_url(images: Path) -> str:
    """The address of a folder of images that lies directly in Label Studio's document root."""
    folder = images.absolute() if images.is_dir() else images.absolute().parent
    return f"{LOCAL_FILES}{quote(folder.name or folder.resolve().name)}/"


def check_request(images: Path | None, folder: Path | None) -> None:
    """Before any work: refuse `label_studio=true` without images, or where it would replace a file in `folder`."""
    if images is None:
        raise SgpError("label_studio=true needs images=, since Label Studio's boxes are percentages of an image")
    if folder and (found := [name for name in (TASKS, SETUP) if (folder / name).exists()]):
        raise SgpError(f"{folder} has {found[0]} already: choose another run_dir")


def write_beside(
    path: Path, images: Mapping[str, Path], vocabulary: Vocabulary, url: str, top: int | None, min_score: float = 0
) -> list[str]:
    """Write the tasks for a file of graphs, whose `images` are given by `file`. Gives the new files' names."""
    graphs = (
        replace(graph, size=image_size(images[graph.file], upright=True))
        for _, graph in read_graphs(path, vocabulary)
        if graph.file in images
    )
    write_tasks(path.parent, graphs, vocabulary, url, top, min_score)
    return [TASKS, SETUP]


def write_tasks(
    folder: Path, graphs: Iterable[SceneGraph], vocabulary: Vocabulary, url: str, top: int | None, min_score: float = 0
) -> None:
    """Write a task for each graph, with its `top` relations, and the setup. Every graph needs its `size`.

    An image's address is `url` followed by its graph's `file`.
    """
    url = url if url.endswith(("/", "=")) else f"{url}/"
    tasks = [
        {
            "data": {IMAGE_TAG: url + quote(graph.file)},
            "predictions": [{"model_version": "sgp", "result": _results(graph, top, min_score)}],
        }
        for graph in graphs
    ]
    write_json(folder / TASKS, tasks)
    write_text(folder / SETUP, labelling_setup(vocabulary))


def labelling_setup(vocabulary: Vocabulary) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=IMAGE_TAG, value=f"${IMAGE_TAG}")
    labels = ElementTree.SubElement(view, "RectangleLabels", name=LABELS_TAG, toName=IMAGE_TAG)
    labels.extend(ElementTree.Element("Label", value=name) for name in vocabulary.labels)
    relations = ElementTree.SubElement(view, "Relations")
    relations.extend(ElementTree.Element("Relation", value=name) for name in vocabulary.predicates[1:])
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"


def _results(graph: SceneGraph, top: int | None, min_score: float) -> list[dict[str, Any]]:
    assert graph.size is not None
    (width, height), names = graph.size, graph.vocabulary
    percents = (100 * graph.boxes.astype(float) / (width, height, width, height)).clip(0, 100).tolist()
    scores = [1.0] * len(percents) if graph.label_scores is None else graph.label_scores.tolist()
    boxes = [
        {
            "id": f"box{row}",
            "type": "rectanglelabels",
            "from_name": LABELS_TAG,
            "to_name": IMAGE_TAG,
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            "score": round(score, 4),
            "value": {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
            | {"rectanglelabels": [] if label == UNKNOWN else [names.labels[label]]},
        }
        for row, ((x1, y1, x2, y2), label, score) in enumerate(zip(percents, graph.labels, scores, strict=True))
    ]
    predicates: dict[tuple[int, int], list[str]] = {}  # Label Studio keeps one relation for each ordered pair
    for s, o, p in graph.relations[graph.leading_rows(top, min_score)].tolist():
        predicates.setdefault((s, o), []).append(names.predicates[p])
    return boxes + [
        {"type": "relation", "from_id": f"box{s}", "to_id": f"box{o}", "direction": "right", "labels": labels}
        for (s, o), labels in predicates.items()
    ]
