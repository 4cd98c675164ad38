"""Detectors from transformers, with small random weights."""

import pytest
import torch
from PIL import Image

from sgp.models.detectors.closed_set import ClosedSetDetector
from sgp.models.detectors.selection import DEFAULTS, DetectorSettings
from tests.models.made import VOCABULARY


def write_detector(kind, folder):
    import transformers

    torch.manual_seed(0)
    small = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    small |= {"num_queries": 10, "id2label": {0: "cat", 1: "dog"}}
    stages = {"embedding_size": 8, "hidden_sizes": [8, 8, 8, 8], "depths": [1] * 4, "layer_type": "basic"}
    if kind == "detr":
        backbone = transformers.ResNetConfig(**stages, out_features=["stage4"])
        config = transformers.DetrConfig(
            backbone_config=backbone, use_timm_backbone=False, use_pretrained_backbone=False, backbone=None, **small
        )
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    else:
        backbone = transformers.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4])
        widths = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
        config = transformers.RTDetrConfig(backbone_config=backbone, **widths, **small)
        processor = transformers.RTDetrImageProcessor(size={"height": 128, "width": 128})
    transformers.AutoModelForObjectDetection.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)


@pytest.mark.parametrize(
    ("kind", "size", "seen"),
    [("detr", None, (64, 96)), ("detr", 96, (96, 144)), ("rt-detr", None, (128, 128)), ("rt-detr", 480, (128, 128))],
)
def test_a_detector_runs_at_a_chosen_size_or_at_its_own(tmp_path, kind, size, seen):
    write_detector(kind, tmp_path)
    settings = DetectorSettings(str(tmp_path), size=size, threshold=0).with_defaults(DEFAULTS)
    detector, shapes = ClosedSetDetector(settings, VOCABULARY, labels_boxes=True), []
    detector.network.register_forward_pre_hook(
        lambda _, __, inputs: shapes.append(inputs["pixel_values"].shape[2:]), with_kwargs=True
    )
    found = detector([Image.effect_noise((300, 200), 60).convert("RGB")], torch.tensor([[300, 200]])).graphs
    assert shapes == [seen] and len(found.boxes) > 0 and set(found.labels) <= {0, 1}
    assert (found.boxes >= 0).all() and (found.boxes <= [300, 200, 300, 200]).all()
