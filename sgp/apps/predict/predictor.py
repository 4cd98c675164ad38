"""Prediction from Python: what `sgp.load` returns, and the checks on what it is given."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image
from pydantic import PositiveInt
from torch import Tensor

from sgp.apps.predict.image_arguments import AnyImage, ImageArgument, is_image
from sgp.apps.predict.pipeline import ImageSize, Pipeline, above
from sgp.errors import SgpError
from sgp.graph import MAX_BOXES, UNKNOWN, Floats, Ints, SceneGraph, Vocabulary
from sgp.models.detectors.selection import DetectorSettings
from sgp.runs.own_words import Names, in_own_words
from sgp.runs.run import Run
from sgp.runs.runtime import Precision, Runtime
from sgp.settings import Debias, MinScore, typed


class Predictor:
    """A trained run, ready for images. `sgp.load` makes one."""

    def __init__(
        self,
        run: Path,
        device: str,
        detector: Mapping[str, Any],
        precision: str = "auto",
        backbone: str | PathLike[str] | None = None,
        labels: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ) -> None:
        settings: DetectorSettings = typed(DetectorSettings, dict(detector), "detector")
        runtime = Runtime.start(device=device, precision=typed(Precision, precision, "precision"))
        words = typed(Names | None, labels, "labels"), typed(Names | None, predicates, "predicates")
        self._pipeline = Pipeline(in_own_words(Run.open(run).with_backbone(backbone), *words), settings, runtime)

    @property
    def vocabulary(self) -> Vocabulary:
        return self._pipeline.net.vocabulary

    def predict(
        self,
        image: AnyImage | None,
        boxes: ArrayLike | Tensor | None = None,
        labels: Sequence[str | None] | None = None,
        *,
        debias: float = 0,
        tde: bool = False,
        min_score: float | None = None,
        final: bool = False,
        image_size: tuple[int, int] | None = None,
    ) -> SceneGraph:
        """The scene graph of a path, bytes, a binary file, a PIL image, an [H, W, 3] array or a [3, H, W] tensor.

        `boxes` are [x1, y1, x2, y2] in pixels of the upright image, and keep their order; without them the detector
        finds some. `labels` name the boxes, and the run names those that have None. `debias`, from 0 to 1, and
        `tde` favour rare predicates. The graph has every pair, down to `min_score`. With `final`, it is the final
        graph, and `min_score` replaces the run's threshold. A run with backbone=none that is given boxes and labels
        needs no `image`, but then needs its `image_size`: (width, height).
        """
        debias, min_score = typed(Debias, debias, "debias"), typed(MinScore | None, min_score, "min_score")
        size = typed(ImageSize | None, image_size, "image_size")
        if size and image is not None:
            raise SgpError("image_size stands in for an image: give one or the other")
        given = None
        if boxes is not None:
            corners = _boxes(boxes)
            indices = _labels([None] * len(corners) if labels is None else labels, len(corners), self.vocabulary)
            given = SceneGraph(self.vocabulary, corners, indices, np.empty((0, 3), int), size=size)
        elif labels is not None:
            raise SgpError("labels need the boxes that they name")
        argument = None if image is None else ImageArgument(image)
        sample = self._pipeline.prepare(_for_network(argument) if argument else None, given)
        (graph,) = self._pipeline([sample], debias, tde=tde)
        if final:
            graph = self._pipeline.final(graph, given, min_score, debiased=bool(debias or tde))
        return _finished(graph, argument, min_score)

    def predict_many(
        self,
        images: Iterable[AnyImage],
        *,
        debias: float = 0,
        tde: bool = False,
        min_score: float | None = None,
        final: bool = False,
        batch_size: int | None = None,
    ) -> Iterator[SceneGraph]:
        """The graph of each image, in order, on the detector's boxes. It works in batches, and decodes ahead.

        `images` may be endless, such as a camera's frames. `batch_size` is by default 64 on a GPU and 2 on a CPU.
        """
        if is_image(images):
            raise SgpError("predict_many takes a list or an iterator of images; for one image, use predict")
        debias, min_score = typed(Debias, debias, "debias"), typed(MinScore | None, min_score, "min_score")
        batch_size = typed(PositiveInt | None, batch_size, "batch_size")
        pipeline = self._pipeline
        pipeline.warm_up(detector=True)
        arguments = map(ImageArgument, images)
        results = pipeline.stream(
            arguments, lambda each: pipeline.prepare(_for_network(each)), debias, batch_size, tde=tde
        )

        def graphs() -> Iterator[SceneGraph]:
            for index, (argument, graph) in enumerate(results):
                if isinstance(graph, SgpError):
                    raise SgpError(f"images[{index}]: {graph}")
                if final:
                    graph = pipeline.final(graph, None, min_score, debiased=bool(debias or tde))
                yield _finished(graph, argument, min_score)

        return graphs()


def _for_network(argument: ImageArgument) -> Path | Image:
    """A file is reduced as it is decoded, as in `sgp predict`, so a batch of large photographs stays small."""
    return argument.path or argument.decoded()


def _finished(graph: SceneGraph, argument: ImageArgument | None, min_score: float | None) -> SceneGraph:
    graph = above(graph, min_score or 0)
    file = argument.path.name if argument and argument.path else ""
    return replace(graph, file=file, image=argument.decoded()) if argument else graph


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
