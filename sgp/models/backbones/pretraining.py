"""What each pretrained network has seen, for the tables. A network that saw test images inflates a result."""

from typing import NamedTuple


class Pretraining(NamedTuple):
    data: str
    may_include_visual_genome: bool


KNOWN = {  # by the start of a hub id
    "facebook/dinov2": Pretraining("LVD-142M, without labels", False),
    "microsoft/resnet-": Pretraining("ImageNet-1k", False),
    "google/owlvit": Pretraining("CLIP's web images, Objects365 and Visual Genome", True),
    "google/owlv2": Pretraining("web images, labelled by a detector that was trained on Visual Genome", True),
    "facebook/detr": Pretraining("COCO, which shares images with Visual Genome", True),
}


def pretraining_of(source: str) -> Pretraining:
    if source.startswith("timm/") and source.rpartition(".")[2] in ("a1_in1k", "tv_in1k", "tv2_in1k"):
        return Pretraining("ImageNet-1k", False)
    unknown = Pretraining("data that sgp does not know", True)
    return next((known for start, known in KNOWN.items() if source.startswith(start)), unknown)
