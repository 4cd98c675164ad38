"""A mask for each box of an image: from a Markov random field, or from Segment Anything."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from sgp.apps.masks import mrf
from sgp.apps.masks.mrf import Mask
from sgp.errors import SgpError
from sgp.graph import Floats

if TYPE_CHECKING:
    import torch

SAM = "facebook/sam-vit-base"
SAM_BOXES = 16  # decoded at once
MAX_SIDE = 64  # pixels; a larger box is reduced to this for the field
MARGIN = 0.15  # of the box's side: the band around it that shows the background
CENTRE_LOG_ODDS = 1.5  # that the box's centre is object
ZERO_RADIUS = 1.1  # where the log-odds pass zero, in half-sides from the centre

MaskMethod = Literal["none", "mrf", "sam"]
Segmenter = Callable[[Image.Image, Floats], Iterator[Mask]]  # an RGB image and boxes [N, 4] to N masks [H, W]


def load_segmenter(method: MaskMethod, device: "torch.device") -> Segmenter | None:
    return SamMasks(SAM, device) if method == "sam" else mrf_masks if method == "mrf" else None


def mrf_masks(image: Image.Image, boxes: Floats, beta: float = mrf.BETA) -> Iterator[Mask]:
    """A box in which the field finds no object is filled."""
    for x1, y1, x2, y2 in boxes.round().clip(0, np.tile(image.size, 2)).astype(int).tolist():
        mask = np.zeros((image.height, image.width), bool)
        if x2 > x1 and y2 > y1:
            found = _segment_box(image, (x1, y1, x2, y2), beta)
            mask[y1:y2, x1:x2] = found if found.any() else True
        yield mask


def _segment_box(image: Image.Image, box: tuple[int, int, int, int], beta: float) -> Mask:
    low, high = np.array(box[:2]), np.array(box[2:])
    size = np.minimum(high - low, MAX_SIDE)  # of the box, in the field's pixels
    step = (high - low) / size
    before, after = (np.minimum(np.ceil(MARGIN * size), room // step).astype(int) for room in (low, image.size - high))
    window = (*np.maximum(low - before * step, 0).tolist(), *np.minimum(high + after * step, image.size).tolist())
    pixels = np.asarray(image.resize(tuple((before + size + after).tolist()), Image.Resampling.BOX, window))

    inside = np.s_[before[1] : before[1] + size[1], before[0] : before[0] + size[0]]
    x, y = ((2 * np.arange(side) + 1) / side - 1 for side in size)
    log_odds = np.full(pixels.shape[:2], -np.inf)
    log_odds[inside] = CENTRE_LOG_ODDS * (1 - (x**2 + y[:, None] ** 2) / ZERO_RADIUS**2)
    small = Image.fromarray(255 * mrf.segment(pixels, log_odds, beta)[inside].astype(np.uint8))
    return np.asarray(small.resize(tuple((high - low).tolist()), Image.Resampling.BILINEAR)) > 127


class SamMasks:
    """Segment Anything (Kirillov et al., 2023), prompted with each box. The image is encoded once."""

    def __init__(self, source: str = SAM, device: "torch.device | str" = "cpu") -> None:
        from transformers import SamModel, SamProcessor

        try:
            self.processor = SamProcessor.from_pretrained(source)
            self.model = SamModel.from_pretrained(source).to(device).eval().requires_grad_(False)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise SgpError(f"cannot load {source} for masks=sam; masks=mrf needs no download: {cause}") from error

    def __call__(self, image: Image.Image, boxes: Floats) -> Iterator[Mask]:
        if not len(boxes):
            return
        inputs = self.processor(image, input_boxes=[boxes.tolist()], return_tensors="pt")
        sizes = inputs["original_sizes"], inputs["reshaped_input_sizes"]
        embeddings = self.model.get_image_embeddings(inputs["pixel_values"].to(self.model.device))
        for prompts in inputs["input_boxes"].float().to(self.model.device).split(SAM_BOXES, dim=1):
            logits = self.model(image_embeddings=embeddings, input_boxes=prompts, multimask_output=False).pred_masks
            for one in logits.split(1, dim=1):  # at the image's full size, so one at a time
                yield self.processor.post_process_masks(one, *sizes)[0][0, 0].cpu().numpy()


def run_length(mask: Mask) -> dict[str, Any]:
    """COCO's compressed run-length encoding, as JSON values."""
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}
