"""The source of boxes that `detector.source` names, and its boxes for images or for a whole split."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from sgp.batch import Batch, to_device
from sgp.data import hub
from sgp.data.boxes import Boxes
from sgp.data.images import load_image
from sgp.data.loader import prefetch
from sgp.data.sampling import BatchIndices
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.files import CACHE_ADVICE, atomic, writing
from sgp.graph import UNKNOWN, Graphs, Ints, SceneGraph, Task, Vocabulary
from sgp.identity import identity
from sgp.models.backbones.backbone_settings import BackboneConfig
from sgp.models.base import Model
from sgp.models.detectors.closed_set import ClosedSetDetector
from sgp.models.detectors.proposals import DEFAULTS, NESTED, DetectorSettings, select_boxes
from sgp.models.detectors.token_detector import Detector
from sgp.models.spec import ModelSpec
from sgp.runs.features import SIZE_KEY, SplitInputs
from sgp.runs.run import RECORD, Run, RunRecord
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches

log = logging.getLogger(__name__)

# A box's score is its label's probability to this power. A triple multiplies two of them, and would otherwise be
# ranked by its boxes more than by its predicate.
SCORE_POWER = 0.75
# An untrained detector finds every named thing alike, but annotators prefer some. It gets this much of their log prior.
LABEL_PRIOR_WEIGHT = 0.3


def load_detector(
    settings: DetectorSettings, vocabulary: Vocabulary, label_counts: Sequence[int] = ()
) -> Detector | None:
    """A run's detector, or an open-vocabulary one prompted with the labels; None for a closed-set detector."""
    source = str(settings.source)
    if (Path(source) / RECORD).is_file():
        if (carried := Run.open(Path(source)).load_model().detector) is None:
            raise SgpError(f"detector.source={source} is a run without a detector: train one with model=detector")
        return carried.requires_grad_(False)
    if hub.read_json(source, "config.json", settings.revision).get("model_type") not in hub.OWL_TYPES:
        return None
    backbone = BackboneConfig(
        name="owlvit",
        architecture="owlvit",
        size=None,
        width=None,
        train=False,
        source=source,
        revision=settings.revision,
    )
    with torch.random.fork_rng(devices=[]):
        detector = ModelSpec(
            "open vocabulary", "sgp.models.detectors.token_detector.Detector", {}, backbone.resolve()
        ).build(vocabulary)
    assert isinstance(detector, Detector)
    detector.load_pretrained_heads()
    if len(label_counts) == len(vocabulary.labels):
        log_counts = torch.tensor(label_counts).clamp(min=1).log()
        detector.class_bias.data = LABEL_PRIOR_WEIGHT * (log_counts - log_counts.mean())
    return detector.requires_grad_(False).eval()


@dataclass
class BoxFinder:
    """Finds boxes for `model`: with `settings.source`, else with its own detector, else with its run's default.

    The settings that the run was trained with fill those that `settings` leaves open.
    """

    model: Model
    settings: DetectorSettings
    runtime: Runtime
    record: RunRecord

    def __post_init__(self) -> None:
        if self.settings.source is None:
            of_run = replace(self.record.detector, source=None) if self.model.detector else self.record.detector
            self.settings = self.settings.with_defaults(of_run)
        self.settings = self.settings.with_defaults(DEFAULTS)
        if self.settings.relabel and self.model.backbone is None:
            raise SgpError("detector.relabel=true needs a run that looks at pixels, and this one has backbone=none")

    @cached_property
    def detector(self) -> Detector | ClosedSetDetector:
        """Loaded on first use, since it may need a download."""
        model, settings = self.model, self.settings
        if settings.source is None and model.detector is not None:
            return model.detector
        if detector := load_detector(settings, model.vocabulary, self.record.label_counts):
            return self.runtime.place(detector)
        return ClosedSetDetector(settings, model.vocabulary, self.runtime.device, labels_boxes=model.backbone is None)

    def __str__(self) -> str:
        """As tables name it."""
        shown = {key: value for key, value in asdict(self.settings).items() if value is not None and key != "source"}
        if isinstance(self.detector, Detector):
            shown.pop("size", None)
        name = self.settings.source or "the run's own detector"
        return f"{name} ({', '.join(f'{key}={value}' for key, value in shown.items())})"

    @property
    def pretrained_source(self) -> str | None:
        return self.detector.backbone.settings.source if isinstance(self.detector, Detector) else self.settings.source

    @torch.no_grad()
    def in_pixels(self, pixels: Tensor, sizes: Sequence[tuple[int, int]]) -> tuple[Boxes, Tensor | None]:
        """The boxes in images that the detector's backbone has resized; and the maps, if the model can use them too."""
        detector = self.detector
        assert isinstance(detector, Detector)
        maps = detector.backbone.feature_map(to_device(pixels, self.runtime.device))
        found = self._select([each.cpu() for each in detector.candidates(maps)], sizes)
        return found, maps if self.shares_maps else None

    def in_split(self, store: Store, split: str) -> Boxes:
        """On every process. Those of a frozen detector of sgp's own kind are cached."""
        inputs, runtime = SplitInputs(store, split, self.runtime), self.runtime
        if not isinstance(detector := self.detector, Detector) or detector.trainable:
            return self._detect(inputs)
        made_by = (
            detector.backbone.fingerprint(),
            identity(detector.state_dict()),
            asdict(self.settings),
            SCORE_POWER,
            NESTED,
        )
        path = inputs.cache_path("boxes", identity(made_by, self.model.vocabulary.labels)).with_suffix(".npz")
        if boxes := runtime.on_main(lambda: _read_boxes(path, store.split(split))):
            return boxes
        boxes = self._detect(inputs)
        runtime.on_main(lambda: _write_boxes(path, boxes))
        return boxes

    def _detect(self, inputs: SplitInputs) -> Boxes:
        truth, runtime, detector = inputs.boxes.graphs, self.runtime, self.detector
        batches = np.split(np.arange(len(truth)), range(runtime.extraction_batch, len(truth), runtime.extraction_batch))
        if not isinstance(detector, Detector):
            paths, upright = inputs.store.image_paths(inputs.split), inputs.store.origin.upright

            def decode(indices: BatchIndices) -> list[Image]:
                return [load_image(paths[image], upright=upright) for image in indices.images]

            found = map_batches(
                detector,
                lambda wanted: prefetch(decode, wanted, runtime.workers),
                batches,
                Task.SGDET,
                runtime,
                title="boxes",
            )
            parts = [boxes for _, boxes in found]
        else:
            parts = [*self._from_maps(detector, inputs, batches)]
        return runtime.on_main(lambda: Boxes.joined(parts))

    def _from_maps(self, detector: Detector, inputs: SplitInputs, batches: Sequence[Ints]) -> Iterator[Boxes]:
        def candidates(batch: Batch) -> list[Tensor]:
            return [each.cpu() for each in detector.candidates(detector.backbone.maps_of(batch))]

        load = inputs.image_loader(detector.backbone, cache_maps=True).batches
        for images, found in map_batches(
            candidates, load, batches, Task.SGDET, self.runtime, title="boxes", size_key=SIZE_KEY
        ):
            yield self._select(found, inputs.boxes.graphs.sizes[images].tolist())

    def _select(self, candidates: Sequence[Tensor], sizes: Sequence[tuple[int, int]]) -> Boxes:
        graphs, vocabulary, nothing = [], self.model.vocabulary, np.empty((0, 3), np.int64)
        for *of_image, size in zip(*candidates, map(tuple, sizes), strict=True):
            boxes, labels, scores = (each.numpy() for each in self.select(of_image, torch.tensor(size).float()))
            graphs.append(SceneGraph(vocabulary, boxes, labels, nothing, scores, size=size))
        return Boxes.of(vocabulary, graphs)

    def select(self, candidates: Sequence[Tensor], size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [N, 4], labels [N] and scores [N], from `Detector.candidates` of one image of `size` [2].

        A thing that the model has no name for is left out.
        """
        unit_boxes, classes, probabilities = candidates
        labels = self._label_of_class[classes]
        scores = (probabilities.float() ** SCORE_POWER) * (labels != UNKNOWN)
        pixels, settings = unit_boxes.float() * size.repeat(2), self.settings
        # If the model labels the boxes anew, two labels for one object would become two equal boxes.
        rows, boxes = select_boxes(
            pixels, scores, labels, size, settings.threshold or 0, settings, per_label=not settings.relabel
        )
        return boxes, torch.full_like(rows, UNKNOWN) if settings.relabel else labels[rows], scores[rows]

    @cached_property
    def _label_of_class(self) -> Tensor:
        """The model's label for each of the detector's."""
        labels = [self.model.vocabulary.label_index.get(name, UNKNOWN) for name in self.detector.vocabulary.labels]
        if max(labels) == UNKNOWN:
            raise SgpError(f"no label of the detector {self.settings.source} is a label of this run")
        return torch.tensor(labels)

    @cached_property
    def shares_maps(self) -> bool:
        ours, detector = self.model.backbone, self.detector
        return (
            ours is not None
            and isinstance(detector, Detector)
            and ours.fingerprint() == detector.backbone.fingerprint()
        )


def _write_boxes(path: Path, boxes: Boxes) -> None:
    columns = {name: getattr(boxes.graphs, name) for name in ("box_starts", "boxes", "labels")}
    with writing(path, CACHE_ADVICE), atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, scores=np.asarray(boxes.scores), **columns)


def _read_boxes(path: Path, truth: Graphs) -> Boxes | None:
    """None if the cache is absent or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            columns = dict(arrays)
    except (FileNotFoundError, BadZipFile, EOFError, ValueError):
        return None
    scores = columns.pop("scores")
    return Boxes(
        replace(truth, **columns, relation_starts=0 * truth.relation_starts, relations=truth.relations[:0]), scores
    )
