"""`int8=true`: 8-bit weights and activations for the costly layers, and what they cost in F1."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL.Image import Image

from sgp.apps.export.onnx_session import inputs_of
from sgp.data.examples import Canvas
from sgp.data.images import load_image
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.metrics.f1 import F1
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import Graphs, Ints, SceneGraph, Task
from sgp.progress import tqdm

CALIBRATION_IMAGES, VAL_IMAGES = 32, 200
LEAST_WEIGHTS = {"Conv": 1, "MatMul": 2**19, "Gemm": 2**19}


def quantise(path: Path, store: Store, canvases: Mapping[str, Canvas]) -> None:
    """In place. Each activation's range is measured on training images."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    if not (nodes := _costly_nodes(onnx.load(path).graph)):
        raise SgpError("int8=true, but this network has no convolution or large matrix to quantise")
    rows = _sample(store, "train", CALIBRATION_IMAGES)
    inputs = (inputs_of(image, canvases) for image in _images(store, "train", rows))
    quantize_static(
        path,
        path,
        SimpleNamespace(get_next=lambda: next(inputs, None)),
        nodes_to_quantize=nodes,
        per_channel=True,
        reduce_range=True,  # weights of 7 bits, or sums would overflow on processors without VNNI
        activation_type=QuantType.QUInt8,
        extra_options={"CalibMovingAverage": True},
    )
    model = onnx.load(path)  # the quantiser adds metadata of its own, which is not JSON
    ours = {each.key: each.value for each in model.metadata_props if not each.key.startswith("onnx.")}
    onnx.helper.set_model_props(model, ours)
    onnx.save(model, path)


def val_f1(predict: Callable[[Image], SceneGraph], store: Store, calibration: Calibration) -> float:
    """Of the final graphs' edges."""
    val, rows = store.split("val"), _sample(store, "val", VAL_IMAGES)
    truth = Graphs.of(store.vocabulary, (val[row] for row in rows.tolist()))
    evaluator = Evaluator(truth, Task.SGDET, metrics=[F1], calibration=calibration)
    for index, image in enumerate(_images(store, "val", rows)):
        evaluator.add(np.array([index]), rank_graphs([predict(image)]))
    return evaluator.result().metrics["F1"]


def _costly_nodes(graph: Any) -> list[str]:
    """Convolutions, large matrices, and the sums and ReLUs between them, so that a ResNet's maps stay in 8 bits."""
    sizes = {each.name: math.prod(each.dims) for each in graph.initializer}
    nodes, outputs = [], set[str]()
    for node in graph.node:
        weights = sizes.get(node.input[1], 0) if len(node.input) > 1 else 0
        is_layer = weights >= LEAST_WEIGHTS.get(node.op_type, math.inf)
        if is_layer or (node.op_type in ("Add", "Relu", "MaxPool") and outputs.issuperset(node.input)):
            outputs.update(node.output)
            nodes += [node.name] * (node.op_type != "MaxPool")  # onnxruntime carries the 8 bits through it
    return nodes


def _sample(store: Store, split: str, count: int) -> Ints:
    return np.sort(np.random.default_rng(0).permutation(len(store.split(split)))[:count])


def _images(store: Store, split: str, rows: Ints) -> Iterator[Image]:
    """At the size that their boxes are measured in."""
    paths, graphs = store.image_paths(split), store.split(split)
    for row in tqdm(rows.tolist(), f"{split} images", leave=False, delay=1):
        image = load_image(paths[row], upright=store.origin.upright)
        yield image.resize(graphs[row].size or image.size)
