"""Boxes from a pretrained object detector. Its class names are not used: a run labels the boxes in its own words."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import torch
from PIL import Image
from pydantic import ConfigDict, Field, with_config

from sgp.errors import SgpError, first_few
from sgp.graph import MAX_BOXES, Floats
from sgp.settings import Fraction

MAX_SIDE = 2048  # a larger picture is shrunk before the detector's own resizing, which needs more memory
MAX_ASPECT = 12  # a thinner picture is stretched to this, or nothing of its shorter side would be left


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class DetectorSettings:
    """`configs/detector.yaml` explains each of these, and has the same defaults."""

    source: str = "facebook/detr-resnet-50"
    revision: str | None = None
    size: Annotated[int, Field(ge=32, le=MAX_SIDE)] | None = 480
    threshold: Fraction = 0.8
    overlap: Annotated[float, Field(gt=0, le=1)] = 0.5
    max_boxes: Annotated[int, Field(ge=1, le=MAX_BOXES)] = 30


class Detector:
    """The network is loaded on first use."""

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> tuple[Floats, Floats]:
        """Boxes [N, 4] in the RGB picture's own pixels and their scores [N], best first."""
        from torchvision.ops import clip_boxes_to_image, nms  # slow to import

        (processor, network), settings, frame = self.parts, self.settings, (image.height, image.width)
        size = settings.size and {"shortest_edge": settings.size, "longest_edge": settings.size * 5 // 3}
        inputs = processor(images=_manageable(image), size=size or processor.size, return_tensors="pt")
        output = network(**inputs.to(self.device))
        found = processor.post_process_object_detection(output, threshold=settings.threshold, target_sizes=[frame])[0]

        boxes, scores = clip_boxes_to_image(found["boxes"].cpu(), frame), found["scores"].cpu()
        visible = (boxes[:, 2:] > boxes[:, :2]).all(1)
        boxes, scores = boxes[visible], scores[visible]
        kept = nms(boxes, scores, settings.overlap)[: settings.max_boxes]
        return boxes[kept].numpy(), scores[kept].numpy()

    @cached_property
    def parts(self) -> tuple[Any, Any]:
        """The image processor and the network. No code from the hub or the folder is run."""
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        source = self.settings.source
        options = {"revision": self.settings.revision, "trust_remote_code": False}
        try:
            with _quiet(), torch.random.fork_rng(devices=[]):
                network, report = AutoModelForObjectDetection.from_pretrained(
                    source, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
                )
                processor = AutoImageProcessor.from_pretrained(source, **options)
        except Exception as error:  # the hub, safetensors and transformers each have errors of their own
            cause = str(error).strip().partition("\n")[0]
            raise SgpError(
                f"cannot load the detector {source}; detector.source=DIR names a local copy ({cause})"
            ) from error
        if missing := sorted(report["missing_keys"]):
            raise SgpError(f"{source} is not a trained detector: it has no weights for {first_few(missing, 2)}")
        return processor, network.to(self.device).eval()


def _manageable(image: Image.Image) -> Image.Image:
    """A detector gives its boxes as shares of each side, so resizing does not move them."""
    scale = min(MAX_SIDE / max(image.size), 1)
    width, height = (max(round(scale * max(side, max(image.size) / MAX_ASPECT)), 4) for side in image.size)
    return image.resize((width, height), Image.Resampling.BILINEAR)


@contextmanager
def _quiet() -> Iterator[None]:
    """Without transformers' table of the unused counters in DETR's file. Missing weights are checked above."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
