"""What each pretrained network has seen, for the tables. A network that saw test images inflates a result."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sgp.data.store import Store


class Pretraining(NamedTuple):
    data: str
    may_include_benchmarks: bool  # Visual Genome, COCO, and the other sets of Flickr's photographs


KNOWN = {  # by the start of a hub id
    "facebook/dinov2": Pretraining("LVD-142M, without labels", False),
    "microsoft/resnet-": Pretraining("ImageNet-1k", False),
    "google/owlvit": Pretraining("CLIP's web images, Objects365 and Visual Genome", True),
    "google/owlv2": Pretraining("web images, labelled by a detector that was trained on Visual Genome", True),
    "facebook/detr": Pretraining("COCO, which shares images with Visual Genome", True),
}

# How public collections name their images. A file's format proves nothing, since anyone's data may be in it.
PUBLIC_NAMES = (
    r"VG_100K(_2)?/\d+|2[34]\d{5}",  # Visual Genome, and so GQA
    r"(COCO_[a-z]+\d{4}_)?000000(?!00)\d{6}",  # COCO, and so PSG; the lowest numbers may be anyone's own count
    r"\d+_[0-9a-f]{10}(_[a-z])?",  # Flickr, and so VRD
)
OPEN_IMAGES_NAME = "[0-9a-f]{16}"  # as any hash is, so it counts only in that format


def pretraining_of(source: str) -> Pretraining:
    if source.startswith("timm/") and source.rpartition(".")[2] in ("a1_in1k", "tv_in1k", "tv2_in1k"):
        return Pretraining("ImageNet-1k", False)
    unknown = Pretraining("data that sgp does not know", True)
    return next((known for start, known in KNOWN.items() if source.startswith(start)), unknown)


def may_have_seen(networks: Iterable[Pretraining], store: Store, split: str) -> bool:
    """Whether most of a split's images are public ones that one of the networks may have been pretrained on."""
    names = [*PUBLIC_NAMES, *([OPEN_IMAGES_NAME] if store.origin.source == "open_images" else [])]
    pattern, files = re.compile(rf"(.*/)?({'|'.join(names)})\.\w+"), store.split(split).files
    is_public = store.origin.comparable or 2 * sum(bool(pattern.fullmatch(file)) for file in files) > len(files)
    return is_public and any(each.may_include_benchmarks for each in networks)
