"""Running an exported file, as a program without sgp would."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image

from sgp.data.examples import Canvas
from sgp.graph import SceneGraph, Vocabulary


class OnnxSession:
    """On the CPU, with as many threads as torch has."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        metadata = {key: json.loads(text) for key, text in self.session.get_modelmeta().custom_metadata_map.items()}
        self.canvases = {name: Canvas(**each) for name, each in metadata["preprocessing"]["canvases"].items()}
        self.vocabulary = Vocabulary(tuple(metadata["labels"]), tuple(metadata["predicates"]))

    def __call__(self, image: Image) -> SceneGraph:
        """With each pair's best predicate."""
        names = ["boxes", "labels", "relations", "label_scores", "relation_scores"]
        boxes, labels, relations, label_scores, relation_scores = self.run(names, image)
        return SceneGraph(self.vocabulary, boxes, labels, relations, label_scores, relation_scores)

    def run(self, outputs: list[str], image: Image) -> list[np.ndarray]:
        return self.session.run(outputs, inputs_of(image, self.canvases))


def inputs_of(image: Image, canvases: Mapping[str, Canvas]) -> dict[str, np.ndarray]:
    pixels = {
        name: canvas.paint(image, image.size).permute(1, 2, 0).contiguous().numpy() for name, canvas in canvases.items()
    }
    return {"image_size": np.array(image.size, np.int64), **pixels}
