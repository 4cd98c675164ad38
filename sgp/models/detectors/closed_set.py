"""A pretrained detector with classes of its own, such as DETR. Its class names are evidence on a run's labels."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sgp.data import hub
from sgp.data.boxes import Boxes
from sgp.errors import SgpError
from sgp.graph import UNKNOWN, SceneGraph, Vocabulary
from sgp.models.detectors.selection import DetectorSettings, select_boxes

log = logging.getLogger(__name__)

THRESHOLD = 0.8  # unless detector.threshold sets another
MAX_ASPECT = 12  # a thinner image is stretched to this, or nothing of its shorter side would be left
EVIDENCE = 8.0  # the logit of a label that fits the detected class, over one that does not

# What scene-graph data sets call COCO's classes, beside the class's own name.
OTHER_NAMES = {
    "person": ("man", "woman", "boy", "girl", "child", "kid", "guy", "lady", "player", "skier", "people"),
    "bicycle": ("bike",),
    "motorcycle": ("motorbike", "bike"),
    "airplane": ("plane", "aeroplane"),
    "car": ("vehicle", "van"),
    "truck": ("vehicle", "van"),
    "fire hydrant": ("hydrant",),
    "stop sign": ("sign",),
    "parking meter": ("meter",),
    "traffic light": ("light",),
    "backpack": ("bag",),
    "handbag": ("bag", "purse"),
    "suitcase": ("luggage", "bag"),
    "skis": ("ski",),
    "sports ball": ("ball",),
    "baseball bat": ("bat",),
    "baseball glove": ("glove",),
    "tennis racket": ("racket",),
    "wine glass": ("glass",),
    "couch": ("sofa",),
    "potted plant": ("plant",),
    "dining table": ("table", "desk"),
    "tv": ("television", "monitor", "screen"),
    "cell phone": ("phone",),
    "oven": ("stove",),
    "teddy bear": ("bear",),
}


class ClosedSetDetector(nn.Module):
    """With `labels_boxes`, a box takes the label that best fits its class; otherwise the run chooses one."""

    def __init__(self, settings: DetectorSettings, vocabulary: Vocabulary, *, labels_boxes: bool) -> None:
        from transformers import AutoImageProcessor

        super().__init__()
        assert settings.source is not None
        self.settings, self.vocabulary, self.labels_boxes = settings, vocabulary, labels_boxes
        self.network = hub.load_pretrained("AutoModelForObjectDetection", settings.source, settings.revision)
        with hub.loading(settings.source):
            self.processor = AutoImageProcessor.from_pretrained(
                settings.source, revision=settings.revision, trust_remote_code=False
            )
        index = {label.lower(): row for row, label in enumerate(vocabulary.labels)}
        self.fitting_labels = {
            number: [index[each] for each in (name.lower(), *OTHER_NAMES.get(name.lower(), ())) if each in index]
            for number, name in self.network.config.id2label.items()
        }
        self.shares_names = any(self.fitting_labels.values())
        if not self.shares_names and labels_boxes:
            raise SgpError(
                f"no class of {settings.source} is a label of this run, and backbone=none cannot label a box"
            )
        if not self.shares_names:
            log.warning("No class of %s is a label of this run, so only its boxes are used", settings.source)

    def forward(self, images: Sequence[Image.Image], sizes: Tensor) -> Boxes:
        """The boxes are measured in `sizes` [G, 2], as the images may have been reduced."""
        return Boxes.joined([self._detect(*each) for each in zip(images, sizes.int().tolist(), strict=True)])

    @torch.no_grad()
    def _detect(self, image: Image.Image, size: tuple[int, int]) -> Boxes:
        """One image at a time, since padding a batch would change this kind of detector's output."""
        inputs = self.processor(images=_manageable(image), return_tensors="pt", **self._resizing())
        output = self.network(**inputs.to(self.network.device))
        found = self.processor.post_process_object_detection(output, threshold=0, target_sizes=[size[::-1]])[0]
        boxes, scores, classes = (found[key].cpu() for key in ("boxes", "scores", "labels"))
        fitting = [self.fitting_labels[number] for number in classes.tolist()]
        if self.shares_names:  # a thing that the run has no name for is left out
            scores = scores * torch.tensor([bool(labels) for labels in fitting])

        threshold = THRESHOLD if self.settings.threshold is None else self.settings.threshold
        rows, boxes = select_boxes(
            boxes, scores, classes, torch.tensor(size), threshold, self.settings, per_label=False
        )
        labels, logits = np.full(len(rows), UNKNOWN), np.zeros((len(rows), len(self.vocabulary.labels)), np.float32)
        for index, row in enumerate(rows.tolist()):
            logits[index, fitting[row]] = EVIDENCE
            labels[index] = fitting[row][0] if self.labels_boxes else UNKNOWN
        nothing = np.empty((0, 3), np.int64)
        graph = SceneGraph(self.vocabulary, boxes.numpy(), labels, nothing, scores[rows].numpy(), size=size)
        return Boxes.of(self.vocabulary, [graph], logits if self.shares_names else None)

    def _resizing(self) -> dict[str, dict[str, int]]:
        """`detector.size` sets the shorter side. A detector that was built for one fixed size keeps it."""
        side = self.settings.size
        if side is None or not self.processor.size.get("shortest_edge"):
            return {}
        return {"size": {"shortest_edge": side, "longest_edge": side * 5 // 3}}


def _manageable(image: Image.Image) -> Image.Image:
    """A detector gives its boxes as fractions of each side, so resizing does not move them."""
    width, height = (max(round(max(side, max(image.size) / MAX_ASPECT)), 4) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)
