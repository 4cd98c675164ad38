"""From images to their scene graphs, by the same model code and the same ranking as evaluation."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL.Image import Image

from sgp.batch import to_device
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices, in_order
from sgp.detection.proposals import DetectorSettings
from sgp.engine.detectors import BoxFinder
from sgp.engine.runs import Run
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.evaluation import ranking
from sgp.graph import UNKNOWN, SceneGraph, Task
from sgp.models.inputs import predict

log = logging.getLogger(__name__)

MAX_STRAY = 0.1  # of an image's side: given boxes that reach further beyond it are probably in other units
MAX_WARNINGS = 5


class Pipeline:
    """Detector, model and ranking."""

    def __init__(self, run: Run, detector: DetectorSettings, runtime: Runtime) -> None:
        self.model, self.device = runtime.place(run.load_model()), runtime.device
        self.box_finder = BoxFinder(self.model, detector, runtime, run.record.detector)
        self._misfits = 0

    def check(self, given: SceneGraph | None) -> None:
        if self.model.backbone is None and given is not None and UNKNOWN in given.labels:
            raise SgpError(
                "this run has backbone=none: it never saw pixels, so it cannot label a box. "
                "Give a label for each box, or give no boxes and let the detector find them"
            )

    def warm_up(self, *, detector: bool) -> None:
        """Load the pretrained networks now, so that a failed download is not blamed on the first image."""
        if detector:
            _ = self.box_finder.detector
        if self.model.backbone is not None:
            self.model.backbone.load()

    @torch.no_grad()
    def __call__(
        self, images: Sequence[Image] | None, given: Sequence[SceneGraph] | None, debias: float
    ) -> list[SceneGraph]:
        """The graphs of one or more RGB images, on the `given` boxes or else on the detector's.

        Given labels are kept, and a box's own score multiplies its label's.
        """
        model, maps = self.model, None
        if images is None and (given is None or model.backbone is not None):
            raise SgpError("an image is needed, unless the run has backbone=none and is given boxes with labels")
        if given is None:
            boxes, maps = self.box_finder.in_images(images or [])
        else:
            if images is not None:
                given = [replace(graph, size=image.size) for graph, image in zip(given, images, strict=True)]
            for graph in given:
                self.check(graph)
                self._doubt_units(graph)
            boxes = Boxes.of(model.vocabulary, given)
        if maps is None and model.backbone is not None:
            maps = model.backbone.feature_map(to_device(model.backbone.preprocess(images or []), self.device))

        graphs, groups = [], in_order(boxes.graphs, len(boxes.graphs))  # several only if there are very many pairs
        batches = Loader(boxes, self.device).batches(BatchIndices.of(group, Task.SGDET) for group in groups)
        for group, batch in zip(groups, batches, strict=True):
            batch = replace(batch, maps=None if maps is None else maps[group[0] : group[-1] + 1])
            scores = ranking.debias(predict(model, batch), model.predicate_log_frequency, debias)
            graphs += ranking.rank(batch, scores).graphs(model.vocabulary)
        return [
            replace(graph, image_id=source.image_id, file=source.file, size=source.size)
            for graph, source in zip(graphs, boxes.graphs, strict=True)
        ]

    def _doubt_units(self, given: SceneGraph) -> None:
        """Boxes that are fractions of the sides, or belong to another size or rotation, give a senseless graph."""
        if not len(given.boxes) or not (size := given.size):
            return
        reach = given.boxes[:, 2:].max(0)
        if (reach > (1 + MAX_STRAY) * np.array(size)).any() or reach.max() <= 1 < min(size):
            self._misfits += 1
            if self._misfits <= MAX_WARNINGS:
                log.warning(
                    "The boxes of %s reach to (%g, %g), but it is %d x %d: are they pixels of the upright image?%s",
                    *(given.file or given.image_id or "the image", *reach, *size),
                    " Further cases are not reported." if self._misfits == MAX_WARNINGS else "",
                )
