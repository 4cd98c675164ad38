"""A run as one ONNX file, which is checked against PyTorch before anyone gets it. `docs/export.md` describes it."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from sgp.apps.export.onnx_network import OUTPUTS, OnnxNetwork
from sgp.apps.export.onnx_session import OnnxSession, inputs_of
from sgp.apps.export.quantisation import quantise, val_f1
from sgp.apps.predict.pipeline import Pipeline
from sgp.data.images import load_image
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.graph import SceneGraph, Task
from sgp.models.detectors.closed_set import ClosedSetDetector
from sgp.models.detectors.selection import DetectorSettings
from sgp.runs.detectors import OWL_VIT
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.version import VERSION

log = logging.getLogger(__name__)

MAX_BOXES = 100  # the file holds the pairs of every number of boxes, which grow with its cube
MAX_WEIGHT_BYTES = 2_000_000_000  # protobuf's limit for one file, less room for the rest
CHECKED_IMAGES, CHECKED_TRIPLES, TOLERANCE = 3, 20, 0.02
MAX_F1_LOSS = 1


class Exporter:
    """Making one refuses what is known not to export."""

    def __init__(self, run: Run, detector: DetectorSettings, debias: float, tde: bool) -> None:
        try:
            import onnxruntime  # noqa: F401
            import onnxscript  # noqa: F401
        except ImportError as error:
            raise SgpError(f"sgp export needs {error.name}: pip install onnx onnxruntime onnxscript") from error
        self.run, self.debias, self.tde = run, debias, tde
        self.pipeline = Pipeline(run, detector, Runtime.start(device="cpu", precision="fp32"))
        net = self.pipeline.net
        if net.relation_model is None:
            raise self._refusal(f"it predicts no relations; train a model on it, with detector.source={run.path}")
        if Task.SGDET not in run.tasks and detector.source is None:
            raise self._refusal(
                "it has no detector of its own. Train with experiment=sgdet, or name a detector to put in the file, "
                f"as in detector.source={OWL_VIT}"
            )
        self.pipeline.warm_up(detector=True)
        if not 2 <= (max_boxes := net.selection.settings.max_boxes or 0) <= MAX_BOXES:
            raise self._refusal(f"detector.max_boxes={max_boxes} must be from 2 to {MAX_BOXES}")
        if isinstance(net.box_network, ClosedSetDetector):
            raise self._refusal(f"{detector.source} is a closed-set detector; name a detector's run, or OWL-ViT")
        self.network = OnnxNetwork(net, debias, tde).eval()
        if (size := sum(weight.nbytes for weight in self.network.parameters())) > MAX_WEIGHT_BYTES:
            raise self._refusal(f"its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB")

    def write(self, path: Path, store: Store | None = None) -> None:
        """Given the run's `store`, in 8 bits."""
        self._trace(path)
        self._check(path)
        if store is None:
            return
        log.info("Quantising")
        with _quiet():
            quantise(path, store, self.network.canvases)
        calibration = self.pipeline.calibration(None, None, debiased=bool(self.debias or self.tde))
        before, after = (val_f1(each, store, calibration) for each in (self._graph, OnnxSession(path)))
        log.info("The final graphs' F1 on val is %.1f in 8 bits, and %.1f in PyTorch", after, before)
        if after < before - MAX_F1_LOSS:
            log.warning("That is a loss of more than %d point: int8=true may not suit this network", MAX_F1_LOSS)

    def _trace(self, path: Path) -> None:
        from sgp.apps.export.onnx_operators import OPSET, TRANSLATIONS

        canvases = self.network.canvases
        feed = inputs_of(Image.new("RGB", (480, 640)), canvases)
        example = tuple(map(torch.tensor, feed.values()))
        free = [
            dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) if each.follows_image else None
            for each in canvases.values()
        ]
        log.info("Tracing %s; a pretrained backbone takes a minute or two", self.run.model_name)
        try:
            with _quiet():
                self.network(*example)  # what is cached on first use must not be made while tracing
                traced = torch.export.export(self.network, example, dynamic_shapes=(None, tuple(free)), strict=False)
                program = torch.onnx.export(
                    traced,
                    input_names=[*feed],
                    output_names=OUTPUTS,
                    opset_version=OPSET,
                    custom_translation_table=TRANSLATIONS,
                )
        except Exception as error:  # the model's own code runs here, and may raise anything
            raise self._refusal(f"it does something that ONNX cannot express ({_root_cause(error)})") from error
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.model.metadata_props.update({key: json.dumps(value) for key, value in self._metadata().items()})
        program.save(path, external_data=False)

    def _metadata(self) -> dict[str, Any]:
        canvases = self.network.canvases
        return {
            "labels": self.run.vocabulary.labels,
            "predicates": self.run.vocabulary.predicates,
            "preprocessing": {
                "sizes": {name: max(each.width, each.height) for name, each in canvases.items()},
                "canvases": {name: asdict(each) for name, each in canvases.items()},
                "resample": "bilinear",
                "channels": "RGB",
            },
            "model": self.run.model_name,
            "backbone": self.run.backbone_name,
            "detector": asdict(self.pipeline.net.selection.settings),
            "debias": self.debias,
            "tde": self.tde,
            "sgp": VERSION,
        }

    def _check(self, path: Path) -> None:
        """Rounding may change which box wins a near tie, so one image that agrees is enough."""
        images, differs = _images_to_check(self.run), False
        try:
            session = OnnxSession(path)
            outputs = [session.run(["triple_scores"], image)[0][:CHECKED_TRIPLES] for image in images]
        except Exception as error:  # onnxruntime's errors share no class
            raise self._refusal(f"onnxruntime cannot run it ({_root_cause(error)})") from error
        for image, found in zip(images, outputs, strict=True):
            graph = self._graph(image)
            expected = graph.triple_scores()[graph.leading_rows(CHECKED_TRIPLES)]
            if found.shape != expected.shape or not np.allclose(found, expected, rtol=TOLERANCE, atol=1e-9):
                differs = True
            elif len(expected):
                return
        if differs:
            raise self._refusal("onnxruntime and PyTorch differ in their scores; a model must ignore a batch's padding")
        log.warning("The file's scores could not be checked: the run finds no relation in the images that were tried")

    def _graph(self, image: Image.Image) -> SceneGraph:
        return self.pipeline([self.pipeline.prepare(image)], self.debias, tde=self.tde)[0]

    def _refusal(self, cause: str) -> SgpError:
        return SgpError(f"model={self.run.model_name} of {self.run.path} cannot be exported: {cause}")


def _root_cause(error: BaseException) -> str:
    return _root_cause(error.__cause__) if error.__cause__ else str(error).strip().partition("\n")[0][:200]


def _images_to_check(run: Run) -> list[Image.Image]:
    """Patches of random colours, in which an untaught detector finds something, and val images if they are at hand."""
    noise = np.random.default_rng(0).integers(256, size=(CHECKED_IMAGES, 6, 8, 3), dtype=np.uint8)
    images = [Image.fromarray(each).resize((640, 480)) for each in noise]
    with contextlib.suppress(SgpError):
        paths = Store.open(run.store_path).image_paths("val")[:CHECKED_IMAGES]
        images += [load_image(path, upright=True) for path in paths]
    return images


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter prints its stages, warns of its own internals, and dumps the traced graph on a failure."""
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
