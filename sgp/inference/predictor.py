"""Prediction from Python: what `sgp.load` returns, and the checks on what it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from sgp.data.images import check_size, load_image, upright_rgb
from sgp.detection.proposals import DetectorSettings
from sgp.engine.runs import Run
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.graph import MAX_BOXES, UNKNOWN, Floats, Ints, SceneGraph, Vocabulary
from sgp.inference.pipeline import Pipeline
from sgp.settings import typed

Picture = str | PathLike[str] | Image.Image | Tensor


class Predictor:
    """A trained run, ready for pictures. `sgp.load` makes one."""

    def __init__(self, run: Path, device: str, detector: Mapping[str, Any]) -> None:
        settings: DetectorSettings = typed(DetectorSettings, dict(detector), "detector")
        self._pipeline = Pipeline(Run.open(run), settings, Runtime.start(device=device))

    @property
    def vocabulary(self) -> Vocabulary:
        return self._pipeline.model.vocabulary

    def predict(
        self,
        image: Picture | None,
        boxes: ArrayLike | Tensor | None = None,
        labels: Sequence[str | None] | None = None,
        *,
        debias: float = 0,
    ) -> SceneGraph:
        """The scene graph of a file, a PIL image, or a [3, H, W] tensor of uint8 or of floats from 0 to 1.

        `boxes` are [x1, y1, x2, y2] in pixels of the upright picture, and keep their order; without them the detector
        finds some. `labels` name the boxes, and the run names those that have None. `debias`, from 0 to 1, favours
        rare predicates. A run with backbone=none needs boxes and labels, and its `image` may be None.
        """
        given = None
        if boxes is not None:
            corners = _boxes(boxes)
            indices = _labels([None] * len(corners) if labels is None else labels, len(corners), self.vocabulary)
            given = SceneGraph(self.vocabulary, corners, indices, np.empty((0, 3), int))
        elif labels is not None:
            raise SgpError("labels need the boxes that they name")
        picture = None if image is None else _picture(image)
        file = Path(image).name if isinstance(image, str | PathLike) else ""
        (graph,) = self._pipeline(picture and [picture], given and [given], debias)
        return replace(graph, file=file, image=picture)


def _picture(image: Picture) -> Image.Image:
    if isinstance(image, str | PathLike):
        return load_image(Path(image), upright=True)
    if isinstance(image, Image.Image):
        return upright_rgb(image)
    if not isinstance(image, Tensor):
        raise SgpError(f"an image is a path, a PIL image or a tensor, not {type(image).__name__}")
    if image.ndim != 3 or len(image) not in (1, 3, 4) or not image.numel():
        raise SgpError(f"an image tensor has the shape [3, H, W], or 1 or 4 channels, not {list(image.shape)}")
    check_size((image.shape[2], image.shape[1]), "the tensor")
    if image.is_floating_point() and image.min() > -1 / 510 and image.max() < 1 + 1 / 510:  # rounding apart
        image = (image.detach().float() * 255).round().byte()
    if image.dtype != torch.uint8:
        raise SgpError("an image tensor holds uint8, or floats from 0 to 1; do not normalise it")
    return upright_rgb(Image.fromarray(image.cpu().permute(1, 2, 0).squeeze(2).numpy()))


def _boxes(boxes: ArrayLike | Tensor) -> Floats:
    """[N, 4]"""
    try:
        corners = np.array(boxes.tolist() if isinstance(boxes, Tensor) else boxes, np.float32)
    except (TypeError, ValueError) as error:
        raise SgpError(f"boxes must be a list of [x1, y1, x2, y2]: {error}") from error
    if corners.shape == (0,):
        return corners.reshape(0, 4)
    if corners.shape[1:] != (4,):
        raise SgpError(f"boxes must be a list of [x1, y1, x2, y2], but their shape is {list(corners.shape)}")
    if len(corners) > MAX_BOXES:
        raise SgpError(f"{len(corners)} boxes are past the limit of {MAX_BOXES} in an image")
    if len(wrong := np.flatnonzero(~np.isfinite(corners).all(1) | (corners[:, 2:] < corners[:, :2]).any(1))):
        raise SgpError(f"boxes[{wrong[0]}] is {corners[wrong[0]].tolist()}, which is not [x1, y1, x2, y2]")
    return corners


def _labels(names: Sequence[str | None], count: int, vocabulary: Vocabulary) -> Ints:
    """[N]"""
    if isinstance(names, str) or len(names) != count:
        raise SgpError(f"labels must be a list with a name for each of the {count} boxes")
    index = {normalize("NFC", label): row for row, label in enumerate(vocabulary.labels)} | vocabulary.label_index
    names = [name if name is None or str(name) in index else normalize("NFC", str(name)) for name in names]
    for name in names:
        if name is not None and name not in index:
            close = get_close_matches(str(name).lower(), vocabulary.labels, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "the run's names are in .vocabulary.labels"
            raise SgpError(f"unknown label {name!r} ({hint})")
    return np.array([UNKNOWN if name is None else index[name] for name in names], np.int64)
