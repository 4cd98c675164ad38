"""Predicted graphs as Label Studio's pre-annotations, with the labelling setup that they need."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from sgp.data.readers.label_studio_images import CLOUD, LOCAL_FILES
from sgp.files import write_json, write_text
from sgp.graph import UNKNOWN, SceneGraph, Vocabulary

TASKS, SETUP = "label_studio.json", "label_studio.xml"
IMAGE_TAG, LABELS_TAG = "image", "label"  # the names in the setup


def local_files_url(images: Path) -> str:
    """The address of a folder of images that lies directly in Label Studio's document root."""
    folder = images.absolute() if images.is_dir() else images.absolute().parent
    return f"{LOCAL_FILES}{quote(folder.name or folder.resolve().name)}/"


def write_tasks(folder: Path, graphs: Iterable[SceneGraph], vocabulary: Vocabulary, url: str) -> None:
    """Write a task for each graph, which needs its `size`. Its image's address is `url` followed by its `file`.

    The setup is written only if there is none, since users edit it.
    """
    url = url if url.endswith(("/", "=")) else f"{url}/"
    tasks = [
        {
            "data": {IMAGE_TAG: url + (graph.file if CLOUD.match(url) else quote(graph.file))},
            "predictions": [{"model_version": "sgp", "result": _results(graph)}],
        }
        for graph in graphs
    ]
    write_json(folder / TASKS, tasks)
    if not (folder / SETUP).exists():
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


def _results(graph: SceneGraph) -> list[dict[str, Any]]:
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
    for s, o, p in graph.relations.tolist():
        predicates.setdefault((s, o), []).append(names.predicates[p])
    return boxes + [
        {"type": "relation", "from_id": f"box{s}", "to_id": f"box{o}", "direction": "right", "labels": labels}
        for (s, o), labels in predicates.items()
    ]
