"""From one picture to its scene graph, by the same model code and the same ranking as evaluation."""

import logging
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from sgp.batch import Batch, Scores, to_device
from sgp.data.loader import stretch
from sgp.detection.pretrained import Detector, DetectorSettings
from sgp.errors import SgpError
from sgp.evaluation import ranking
from sgp.graph import UNKNOWN, SceneGraph
from sgp.models.base import Model
from sgp.models.spec import run_uncached

log = logging.getLogger(__name__)

MAX_STRAY = 0.1  # of a picture's side: given boxes that reach further beyond it are probably in other units
MAX_WARNINGS = 5


class Pipeline:
    """Detector, model and ranking. `given` is a graph without relations, or None to have the detector find boxes."""

    def __init__(self, model: Model, detector: DetectorSettings, device: torch.device) -> None:
        self.model, self.detector, self.device = model.eval(), Detector(detector, device), device
        self._misfits = 0

    def check(self, given: SceneGraph | None) -> None:
        if self.model.backbone is None and (given is None or UNKNOWN in given.labels):
            raise SgpError(
                "this run has backbone=none: it never saw pixels, so it cannot name a box and does PredCls only. "
                "Give boxes with a label for each"
            )

    @torch.no_grad()
    def warm_up(self, *, detector: bool) -> None:
        """Load the pretrained networks now, so that a failed download is not blamed on the first picture."""
        if (backbone := self.model.backbone) is not None:
            side = backbone.settings.size
            backbone.feature_map(torch.zeros(1, 3, side, side, dtype=torch.uint8, device=self.device))
        if detector:
            _ = self.detector.parts

    @torch.no_grad()
    def __call__(self, image: Image.Image | None, given: SceneGraph | None, debias: float) -> SceneGraph:
        """The graph of an RGB picture. Given labels are kept, and a box's own score multiplies its label's."""
        self.check(given)
        model, pixels = self.model, None
        if model.backbone is not None:
            if image is None:
                raise SgpError("this run looks at pixels, so it needs an image")
            pixels = stretch(image, model.backbone.settings.size)[None].contiguous()
        if given is None:
            assert image is not None
            boxes, scores = self.detector(image)
            given = SceneGraph(model.vocabulary, boxes, np.full(len(boxes), UNKNOWN), np.empty((0, 3), int), scores)
        if image is not None:
            given = replace(given, size=image.size)
            self._doubt_units(given, image.size)

        batch = to_device(Batch.of([given], pixels), self.device)
        output = ranking.debias(run_uncached(model, batch), model.predicate_log_frequency, debias)
        if given.label_scores is not None:
            confidence = torch.from_numpy(given.label_scores).to(self.device).log().clamp(min=ranking.LOWEST)
            output = Scores(output.entities + confidence[:, None], output.predicates)
        graph = ranking.rank(batch, output).graph(0, model.vocabulary)
        return replace(graph, image_id=given.image_id, file=given.file, size=given.size)

    def _doubt_units(self, given: SceneGraph, size: tuple[int, int]) -> None:
        """Boxes that are shares of the sides, or belong to another size or rotation, give a senseless graph."""
        if not len(given.boxes):
            return
        reach = given.boxes[:, 2:].max(0)
        if (reach > (1 + MAX_STRAY) * np.array(size)).any() or reach.max() <= 1 < min(size):
            self._misfits += 1
            if self._misfits <= MAX_WARNINGS:
                log.warning(
                    "The boxes of %s reach to (%g, %g), but it is %d x %d: are they pixels of the upright picture?%s",
                    *(given.file or given.image_id or "the picture", *reach, *size),
                    " Further cases are not reported." if self._misfits == MAX_WARNINGS else "",
                )
