"""Pretrained backbones, from local folders of random weights in the hub's layout."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from sgp.cli.launch import compose
from sgp.errors import SgpError
from sgp.models.backbones.backbone import Backbone, BackboneSettings
from tests.models import made


def write_weights(architecture, folder):
    from torchvision.models import vgg
    from transformers import Dinov2Config, Dinov2Model, ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    if architecture == "dinov2":
        Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)).save_pretrained(folder)
    elif architecture == "resnet":
        config = ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
        ResNetForImageClassification(config).save_pretrained(folder)
    else:
        layers = vgg.make_layers(vgg.cfgs["D"])
        for convolution in (layer for layer in layers if isinstance(layer, torch.nn.Conv2d)):
            torch.nn.init.kaiming_normal_(convolution.weight)
        save_file(
            {f"features.{name}": value for name, value in layers.state_dict().items()}, folder / "model.safetensors"
        )


def settings_of(name, folder):
    settings = BackboneSettings(**compose("train", [f"backbone={name}"])["backbone"])
    return replace(settings, source=str(folder), size=made.SIZE, width=16)


@pytest.mark.parametrize("name", ["dinov2_small", "resnet50", "vgg16"])
def test_a_frozen_backbone_gives_each_image_its_own_features_and_stays_out_of_checkpoints(name, tmp_path):
    settings = settings_of(name, tmp_path)
    write_weights(settings.architecture, tmp_path)
    backbone, random = Backbone(settings.pinned()).train(), np.random.default_rng(0)
    scenes, pictures = [made.graph(3, random), made.graph(2, random)], made.pixels(2, random)
    batch = made.batch_of(scenes, pictures, torch.float32)
    both, first = backbone(batch), backbone(made.batch_of(scenes[:1], pictures[:1], torch.float32))
    assert both.boxes.shape == (5, 16) and both.boxes.std(0).min() > 0
    assert_close(both.boxes[:3], first.boxes, atol=1e-4, rtol=1e-4)
    assert torch.equal(both.unions, both.unions[batch.packing.reverse])
    assert not backbone.state_dict() and not both.boxes.requires_grad
    assert Backbone(replace(settings, train=True))(batch).boxes.requires_grad


@pytest.mark.parametrize("name", ["dinov2_small", "resnet50", "vgg16"])
def test_a_folder_without_weights_is_refused(name, tmp_path):
    with pytest.raises(SgpError, match="cannot load the backbone"):
        Backbone(replace(settings_of(name, tmp_path), train=True))


def test_a_box_gets_the_mean_of_what_lies_inside_it():
    backbone = Backbone(replace(made.TINY, width=4))
    backbone.feature_map = lambda pixels: pixels[:, [0, 1, 2, 2]].float()
    picture = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
    picture[0, 0, :8, 16:], picture[0, 1, 16:, :16] = 200, 100
    boxes = np.array([[32, 0, 64, 8], [0, 16, 32, 32]], np.float32)  # the photograph is twice as wide
    scene = replace(made.graph(2, np.random.default_rng(0)), boxes=boxes, size=(64, 32))
    features = backbone(made.batch_of([scene], picture, torch.float32))
    assert features.boxes[:, :2].tolist() == [[200, 0], [0, 100]]
    assert features.unions[:, :2].tolist() == [[25, 25]] * 2
