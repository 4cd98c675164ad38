"""Pretrained backbones, from local folders of random weights in the hub's layout."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from sgp.models.backbones.pooling import pool_boxes
from torch.testing import assert_close
from torchvision.ops import roi_align

from sgp.api.config import compose
from sgp.errors import SgpError
from sgp.models.backbones.backbone import Backbone
from sgp.models.backbones.backbone_settings import BackboneConfig
from sgp.models.backbones.networks import timm_hub_id
from tests.models import made


def write_weights(kind, folder):
    import timm
    import transformers
    from torchvision.models import vgg

    torch.manual_seed(0)
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if kind == "dinov2":
        transformers.Dinov2Model(transformers.Dinov2Config(**small)).save_pretrained(folder)
    elif kind == "registers":
        config = transformers.Dinov2WithRegistersConfig(**small, num_register_tokens=4)
        transformers.Dinov2WithRegistersModel(config).save_pretrained(folder)
    elif kind == "vit":
        config = transformers.ViTConfig(**small, intermediate_size=16, patch_size=8)
        transformers.ViTForImageClassification(config).save_pretrained(folder)
    elif kind == "bf16 resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
        transformers.ResNetForImageClassification(config).bfloat16().save_pretrained(folder)
    elif kind.startswith("test_"):
        timm.models.save_for_hf(timm.create_model(kind), folder, safe_serialization=True)
    else:
        layers = vgg.make_layers(vgg.cfgs["D"])
        for convolution in (layer for layer in layers if isinstance(layer, torch.nn.Conv2d)):
            torch.nn.init.kaiming_normal_(convolution.weight)
        weights = {f"features.{name}": value for name, value in layers.state_dict().items()}
        save_file(weights, folder / "model.safetensors")


def settings_of(name, folder, **changes):
    config = BackboneConfig(**compose("train", [f"backbone={name}"])["backbone"])
    return replace(config, **{"source": str(folder), "size": 64, "width": 16} | changes).resolve()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("dinov2_small", kind) for kind in ("dinov2", "registers", "vit")),
        *(("timm", kind) for kind in ("test_resnet", "test_vit")),
        ("resnet50", "bf16 resnet"),
        ("vgg16", "vgg16"),
    ],
)
def test_a_frozen_backbone_gives_each_image_its_own_features_and_stays_out_of_checkpoints(name, kind, tmp_path):
    write_weights(kind, tmp_path)
    settings = settings_of(name, tmp_path)
    backbone, random = Backbone(settings).train(), np.random.default_rng(0)
    scenes = [made.graph(3, random), made.graph(2, random)]
    images = backbone.preprocess(
        [Image.fromarray(random.integers(256, size=(20, 30, 3), dtype=np.uint8)) for _ in scenes]
    )
    batch = made.batch_of(scenes, images, torch.float32)
    both, first = backbone(batch), backbone(made.batch_of(scenes[:1], images[:1], torch.float32))
    assert both.boxes.shape == (5, 16) and both.boxes.std(0).max() > 0
    assert_close(both.boxes[:3], first.boxes, atol=1e-3, rtol=2e-3)
    assert torch.equal(both.unions, both.unions[batch.packing.reverse])
    assert not backbone.state_dict() and not both.boxes.requires_grad
    backbone.load_state_dict({})
    assert {weight.dtype for weight in backbone.double().parameters()} == {torch.float64}
    assert Backbone(replace(settings, train=True))(batch).boxes.requires_grad


def test_a_timm_model_brings_its_own_size_width_and_normalisation(tmp_path):
    write_weights("test_vit", tmp_path)
    settings = settings_of("timm", tmp_path, size=None, width=None)
    assert (settings.size, settings.width, settings.mean) == (160, 64, (0.5, 0.5, 0.5))


def test_a_timm_name_stands_for_its_hub_id():
    assert timm_hub_id("resnet18") == timm_hub_id("resnet18.a1_in1k") == "timm/resnet18.a1_in1k"
    with pytest.raises(SgpError, match="list_pretrained"):
        timm_hub_id("no_such_net")


@pytest.mark.parametrize("name", ["dinov2_small", "timm", "vgg16"])
def test_a_folder_without_weights_is_refused(name, tmp_path):
    with pytest.raises(SgpError, match="cannot load"):
        Backbone(replace(settings_of(name, tmp_path), train=True))


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    write_weights("dinov2", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2, "stage_names": None}))
    with pytest.raises(SgpError, match="has no weights for"):
        Backbone(settings_of("dinov2_small", tmp_path)).load()


def test_pooling_equals_roi_align():
    torch.manual_seed(0)
    maps, low = torch.randn(3, 5, 7, 9).double(), torch.rand(40, 2).double()
    boxes = torch.cat([low, low + (1 - low) * torch.rand(40, 2)], 1)
    boxes[0] = torch.tensor([0, 0, 1, 1])
    counts = [25, 0, 15]
    expected = roi_align(maps, [*(boxes * torch.tensor([9, 7, 9, 7])).split(counts)], 1, aligned=True).flatten(1)
    assert_close(pool_boxes(maps, boxes, counts), expected)


def test_a_box_gets_the_mean_of_what_lies_inside_it():
    backbone = Backbone(replace(made.TINY, width=4))
    backbone.feature_map = lambda pixels: pixels[:, [0, 1, 2, 2]].float()
    image = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
    image[0, 0, :8, 16:], image[0, 1, 16:, :16] = 200, 100
    boxes = np.array([[32, 0, 64, 8], [0, 16, 32, 32]], np.float32)  # the image is twice as wide
    scene = replace(made.graph(2, np.random.default_rng(0)), boxes=boxes, size=(64, 32))
    features = backbone(made.batch_of([scene], image, torch.float32))
    assert features.boxes[:, :2].tolist() == [[200, 0], [0, 100]]
    assert features.unions[:, :2].tolist() == [[25, 25]] * 2
