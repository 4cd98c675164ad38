"""From images to their scene graphs, in batches, by the same model code and the same ranking as evaluation."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Annotated, TypeVar

import numpy as np
import torch
from PIL.Image import Image
from pydantic import Field, PositiveInt
from torch import Tensor

from sgp.batch import to_device
from sgp.data.boxes import Boxes
from sgp.data.loader import Loader, prefetch
from sgp.data.sampling import BatchIndices, in_order
from sgp.errors import SgpError
from sgp.evaluation import ranking
from sgp.graph import UNKNOWN, SceneGraph, Task
from sgp.models.backbones.backbone import Backbone
from sgp.models.detectors.proposals import DetectorSettings
from sgp.models.detectors.token_detector import Detector
from sgp.models.inputs import predict
from sgp.models.tde import total_direct_effect
from sgp.runs.detectors import BoxFinder
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime

log = logging.getLogger(__name__)

MAX_STRAY = 0.1  # of an image's side: given boxes that reach further beyond it are probably in other units
MAX_WARNINGS = 5

A = TypeVar("A")
MinScore = Annotated[float, Field(ge=0, le=1)]
ImageSize = tuple[PositiveInt, PositiveInt]  # width, height


@dataclass(frozen=True)
class Sample:
    """One image, ready for a batch. It is resized already, so that a batch of large images stays small."""

    given: SceneGraph | None  # None: the detector finds the boxes
    size: tuple[int, int] | None
    pixels: dict[int, Tensor] = field(default_factory=dict)  # [1, 3, S, S] by each backbone's size S
    image: Image | None = None  # for a closed-set detector, which does its own resizing


class Pipeline:
    """Detector, model and ranking."""

    def __init__(self, run: Run, detector: DetectorSettings, runtime: Runtime) -> None:
        self.model, self.runtime = runtime.place(run.load_model()), runtime
        self.box_finder = BoxFinder(self.model, detector, runtime, run.record)
        self._misfits, self._warned_of_size = 0, False

    def check(self, given: SceneGraph | None) -> None:
        if self.model.backbone is None and given is not None and UNKNOWN in given.labels:
            raise SgpError(
                "this run has backbone=none: it never saw pixels, so it cannot label a box. "
                "Give a label for each box, or give no boxes and let the detector find them"
            )

    def backbones(self, *, detector: bool) -> list[Backbone]:
        """The detector's, if it is wanted and has one, and the model's."""
        finder = self.box_finder.detector if detector else None
        both = finder.backbone if isinstance(finder, Detector) else None, self.model.backbone
        return [backbone for backbone in both if backbone is not None]

    def warm_up(self, *, detector: bool) -> None:
        """Load the pretrained networks now, so that a failed download is not blamed on the first image."""
        for backbone in self.backbones(detector=detector):
            backbone.load()

    def prepare(self, image: Image | None, given: SceneGraph | None = None) -> Sample:
        """The work on one RGB image that needs no model. After `warm_up`, threads may do it."""
        self.check(given)
        if image is None:
            if given is None or self.model.backbone is not None:
                raise SgpError("an image is needed, unless the run has backbone=none and is given boxes with labels")
            return Sample(given, given.size)
        by_size = {backbone.settings.size: backbone for backbone in self.backbones(detector=given is None)}
        pixels = {size: backbone.preprocess([image]) for size, backbone in by_size.items()}
        is_closed_set = given is None and not isinstance(self.box_finder.detector, Detector)
        return Sample(given and replace(given, size=image.size), image.size, pixels, image if is_closed_set else None)

    def stream(
        self,
        items: Iterable[A],
        prepare: Callable[[A], Sample],
        debias: float,
        batch_size: int | None = None,
        *,
        tde: bool = False,
    ) -> Iterator[tuple[A, SceneGraph | SgpError]]:
        """Each item with its graph, or with the reason that `prepare` refused it. Threads prepare the next batch."""

        def attempt(item: A) -> tuple[A, Sample | SgpError]:
            try:
                return item, prepare(item)
            except SgpError as error:
                return item, SgpError(str(error))  # without the traceback, which holds the half-read image

        batch_size = batch_size or self.runtime.extraction_batch
        prepared = prefetch(attempt, items, min(self.runtime.workers, batch_size), ahead=batch_size)
        while batch := list(islice(prepared, batch_size)):
            samples = [sample for _, sample in batch if isinstance(sample, Sample)]
            graphs = iter(self(samples, debias, tde=tde) if samples else ())
            yield from ((item, next(graphs) if isinstance(sample, Sample) else sample) for item, sample in batch)

    @torch.no_grad()
    def __call__(self, samples: Sequence[Sample], debias: float, *, tde: bool = False) -> list[SceneGraph]:
        """The graphs of one batch, in which all samples have given boxes, or none has.

        Given labels are kept, and a box's own score multiplies its label's.
        """
        model, device = self.model, self.runtime.device
        boxes, maps = self._boxes(samples)
        if maps is None and model.backbone is not None:
            maps = model.backbone.feature_map(to_device(_pixels(samples, model.backbone), device))

        graphs, groups = [], in_order(boxes.graphs, len(boxes.graphs))  # several only if there are very many pairs
        batches = Loader(boxes, device).batches(BatchIndices.of(group, Task.SGDET) for group in groups)
        for group, batch in zip(groups, batches, strict=True):
            batch = replace(batch, maps=None if maps is None else maps[group[0] : group[-1] + 1])
            scores = predict(model, batch)
            scores = total_direct_effect(model, batch, scores) if tde else scores
            scores = ranking.debias(scores, model.predicate_log_frequency, debias)
            graphs += ranking.rank(batch, scores).graphs(model.vocabulary)
        return [replace(graph, size=sample.size) for graph, sample in zip(graphs, samples, strict=True)]

    def _boxes(self, samples: Sequence[Sample]) -> tuple[Boxes, Tensor | None]:
        """With the detector's feature maps, if the model shares its backbone."""
        if given := [sample.given for sample in samples if sample.given is not None]:
            for graph in given:
                self._check_units(graph)
            return Boxes.of(self.model.vocabulary, given), None
        if isinstance(detector := self.box_finder.detector, Detector):
            sizes = [sample.size for sample in samples if sample.size]
            return self.box_finder.in_pixels(_pixels(samples, detector.backbone), sizes)
        return detector([sample.image for sample in samples if sample.image is not None]), None

    def _check_units(self, given: SceneGraph) -> None:
        """Boxes that are fractions of the sides, or belong to another size or rotation, give a senseless graph."""
        if not len(given.boxes):
            return
        if not (size := given.size):
            if not self._warned_of_size:
                log.warning(
                    "The image size is unknown, so boxes are measured against their own extent, not against the image "
                    "as in training. Give the image, or image_size=[WIDTH,HEIGHT]"
                )
            self._warned_of_size = True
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


def above(graph: SceneGraph, min_score: float) -> SceneGraph:
    """A predicted graph without the relations whose triple scores under `min_score`. Every box stays."""
    assert graph.relation_scores is not None
    kept = graph.triple_scores() >= min_score
    return replace(graph, relations=graph.relations[kept], relation_scores=graph.relation_scores[kept])


def _pixels(samples: Sequence[Sample], backbone: Backbone) -> Tensor:
    return torch.cat([sample.pixels[backbone.settings.size] for sample in samples])
