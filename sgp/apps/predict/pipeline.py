"""From images to their scene graphs, in batches, by the same model code and the same ranking as evaluation."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL.Image import Image
from pydantic import PositiveInt

from sgp.batch import Images, to_device
from sgp.data.boxes import Boxes
from sgp.data.images import image_size, load_image
from sgp.data.loader import prefetch
from sgp.data.packer import pack, without_boxes
from sgp.data.sampling import in_order
from sgp.errors import SgpError
from sgp.evaluation.final_graph import Calibration, final_graph
from sgp.evaluation.ranking import rank
from sgp.graph import UNKNOWN, SceneGraph, Task
from sgp.identity import identity
from sgp.models.detectors.selection import DetectorSettings
from sgp.runs.calibration import calibration_of
from sgp.runs.detectors import attach_detector, box_settings
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime

log = logging.getLogger(__name__)

MAX_STRAY = 0.1  # of an image's side: given boxes that reach further beyond it are probably in other units
MAX_WARNINGS = 5

A = TypeVar("A")
ImageSize = tuple[PositiveInt, PositiveInt]  # width, height


@dataclass(frozen=True)
class Sample:
    """One image, ready for a batch. It is resized already, so that a batch of large images stays small."""

    given: SceneGraph | None  # None: the detector finds the boxes
    size: tuple[int, int] | None
    images: Images | None = None


class Pipeline:
    """The network and the ranking."""

    def __init__(self, run: Run, detector: DetectorSettings, runtime: Runtime) -> None:
        self.net, self.runtime, self.record = runtime.place(run.load_network()), runtime, run.record
        self.weights = identity(self.net.state_dict())  # without a detector that is attached later
        self.box_settings, self._asked = box_settings(detector, run.record), detector
        self._has_detector, self._misfits, self._warned_of_size = False, 0, False
        self._calibration = cache(lambda task, debiased: calibration_of(run, task, detector, debiased=debiased))

    def check(self, given: SceneGraph | None) -> None:
        if self.net.backbone is None and given is not None and UNKNOWN in given.labels:
            raise SgpError(
                "this run has backbone=none: it never saw pixels, so it cannot label a box. "
                "Give a label for each box, or give no boxes and let the detector find them"
            )

    def warm_up(self, *, detector: bool) -> None:
        """Load the pretrained networks now, so that a failed download is not blamed on the first image."""
        if detector and not self._has_detector:
            attach_detector(self.net, self._asked, self.record, self.runtime)
            self._has_detector = True
        other = self.net.box_network if detector and not self.net.shares_maps else None
        for backbone in filter(None, (self.net.backbone, getattr(other, "backbone", None))):
            backbone.load()

    def prepare(self, image: Image | Path | None, given: SceneGraph | None = None) -> Sample:
        """The work on one RGB image, or its file, that needs no network. After `warm_up`, threads may do it."""
        self.check(given)
        if image is None:
            if given is None or self.net.backbone is not None:
                raise SgpError("an image is needed, unless the run has backbone=none and is given boxes with labels")
            return Sample(given, given.size)
        self.warm_up(detector=given is None)
        image_format = self.net.image_format(for_boxes=given is None)
        size = image_size(image, upright=True) if isinstance(image, Path) else image.size
        if isinstance(image, Path):
            image = load_image(image, upright=True, at_least=image_format.least_side)
        return Sample(given and replace(given, size=size), size, image_format(image, size))

    def stream(
        self,
        items: Iterable[A],
        prepare: Callable[[A], Sample],
        debias: float,
        batch_size: int | None = None,
        *,
        tde: bool = False,
        ahead: bool = True,
    ) -> Iterator[tuple[A, SceneGraph | SgpError]]:
        """Each item with its graph, or with the reason that `prepare` refused it. Threads prepare a batch `ahead`."""

        def attempt(item: A) -> tuple[A, Sample | SgpError]:
            try:
                return item, prepare(item)
            except SgpError as error:
                return item, SgpError(str(error))  # without the traceback, which holds the half-read image

        batch_size = batch_size or self.runtime.extraction_batch
        prepared = prefetch(attempt, items, min(self.runtime.workers, batch_size) * ahead, ahead=batch_size)
        while batch := list(islice(prepared, batch_size)):
            samples = [sample for _, sample in batch if isinstance(sample, Sample)]
            graphs = iter(self(samples, debias, tde=tde) if samples else ())
            yield from ((item, next(graphs) if isinstance(sample, Sample) else sample) for item, sample in batch)

    @torch.no_grad()
    def __call__(self, samples: Sequence[Sample], debias: float, *, tde: bool = False) -> list[SceneGraph]:
        """The graphs of one batch, in which all samples have given boxes, or none has.

        Given labels are kept, and a box's own score multiplies its label's.
        """
        given = [sample.given for sample in samples if sample.given is not None]
        for graph in given:
            self._check_units(graph)
        counts = [len(graph.boxes) for graph in given] or [self.net.selection.settings.max_boxes or 0] * len(samples)
        graphs = []
        at_once = 1 if self.net.image_format(for_boxes=not given).varies else len(samples)
        for group in in_order(np.array(counts), at_once):  # also several if there are very many pairs
            parts = [images for index in group if (images := samples[index].images)]
            images = Images.joined(parts) if parts else None
            if given:
                batch = pack(Boxes.of(self.net.vocabulary, [given[index] for index in group]), images)
            else:
                assert images is not None
                batch = without_boxes(images)
            batch, scores = self.net(to_device(batch, self.runtime.device), debias=debias, tde=tde)
            graphs += rank(batch, scores).graphs(self.net.vocabulary)
        return [
            replace(graph, size=sample.size, fields=sample.given.fields if sample.given else None)
            for graph, sample in zip(graphs, samples, strict=True)
        ]

    def final(
        self, graph: SceneGraph, given: SceneGraph | None, min_score: float | None, *, debiased: bool
    ) -> SceneGraph:
        """The final graph of one that was predicted on the `given` boxes, or on the detector's."""
        return final_graph(graph, self.calibration(given, min_score, debiased=debiased))

    def calibration(self, given: SceneGraph | None, min_score: float | None, *, debiased: bool) -> Calibration:
        task = Task.SGDET if given is None else Task.SGCLS if UNKNOWN in given.labels else Task.PREDCLS
        return self._calibration(task, debiased).with_min_score(min_score)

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
    return graph.with_rows(graph.triple_scores() >= min_score)
