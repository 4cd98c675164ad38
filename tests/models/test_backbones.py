"""Pretrained backbones, from local folders of random weights in the hub's layout."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.testing import assert_close
from torchvision.ops import roi_align

from sgp.data.examples import Canvas
from sgp.errors import SgpError
from sgp.models.backbones.backbone import Backbone
from sgp.models.backbones.backbone_settings import backbone_settings
from sgp.models.backbones.networks import timm_hub_id
from sgp.models.network import build
from sgp.models.poolers import box_means
from sgp.models.spec import NetworkSpec, StageSpec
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
    elif kind == "masked autoencoder":
        transformers.ViTMAEModel(transformers.ViTMAEConfig(**small, intermediate_size=16)).save_pretrained(folder)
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
    section = made.config_of("baseline", f"backbone={name}")["backbone"]
    return backbone_settings(section | {"source": str(folder), "size": 64, "width": 16} | changes)


def with_pooler(settings):
    return build(NetworkSpec(settings, pooler=made.MEAN), made.VOCABULARY)


def features(net, batch):
    return net.with_features(net.with_maps(batch)).features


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
    net, random = with_pooler(settings).train(), np.random.default_rng(0)
    backbone, scenes = net.backbone.train(), [made.graph(3, random), made.graph(2, random)]
    images = [Image.fromarray(random.integers(256, size=(20, 30, 3), dtype=np.uint8)) for _ in scenes]
    pixels = torch.cat([settings.canvas(image, image.size).pixels for image in images])
    batch = made.batch_of(scenes, pixels, torch.float32)
    both, first = features(net, batch), features(net, made.batch_of(scenes[:1], pixels[:1], torch.float32))
    assert both.boxes.shape == (5, 16) and both.boxes.std(0).max() > 0
    assert_close(both.boxes[:3], first.boxes, atol=1e-3, rtol=2e-3)
    assert torch.equal(both.unions, both.unions[batch.packing.reverse])
    assert not backbone.state_dict() and not both.boxes.requires_grad
    backbone.load_state_dict({})
    assert {weight.dtype for weight in backbone.double().parameters()} == {torch.float64}
    tuned = with_pooler(replace(settings, fine_tuned=True)).train_only(["backbone"]).train()
    assert features(tuned, batch).boxes.requires_grad and tuned.backbone.state_dict()


@pytest.mark.parametrize("width", [None, 768])
def test_a_checkpoint_of_another_width_keeps_it_and_has_its_own_name(tmp_path, width):
    write_weights("dinov2", tmp_path / "dinov2-narrow")
    settings = settings_of("dinov2_base", tmp_path / "dinov2-narrow", width=width)
    (found,) = Backbone(settings)(torch.zeros(1, 3, 64, 64, dtype=torch.uint8))
    assert (settings.width, found.shape[1], settings.title) == (16, 16, "dinov2-narrow")
    assert replace(settings, source="facebook/dinov2-base").title == "dinov2_base"


def test_a_masked_autoencoder_is_refused(tmp_path):
    write_weights("masked autoencoder", tmp_path)
    with pytest.raises(SgpError, match="masked autoencoder"):
        settings_of("dinov2_base", tmp_path)


def test_a_pyramid_joins_the_maps_of_a_timm_network(tmp_path):
    write_weights("test_resnet", tmp_path)
    settings = settings_of("timm", tmp_path, width=None, strides=[8, 16], aspect=2)
    pyramid = StageSpec("fpn", "sgp.models.pyramids.FeaturePyramid", {"width": 6})
    net, scene = build(NetworkSpec(settings, pyramid), made.VOCABULARY), made.graph(2, np.random.default_rng(0))
    maps = net.with_maps(made.batch_of([scene], torch.zeros(1, 3, 32, 64, dtype=torch.uint8), torch.float32)).maps
    assert settings.canvas == Canvas(64, 32, keep_aspect=False)
    assert [each.shape for each in maps] == [(1, 6, 4, 8), (1, 6, 2, 4)]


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
        settings_of(name, tmp_path)


def test_a_checkpoint_that_lacks_weights_is_refused(tmp_path):
    write_weights("dinov2", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2, "stage_names": None}))
    with pytest.raises(SgpError, match="has no weights for"):
        settings_of("dinov2_small", tmp_path)


def test_pooling_equals_roi_align():
    torch.manual_seed(0)
    maps, low = torch.randn(3, 5, 7, 9).double(), torch.rand(40, 2).double()
    boxes = torch.cat([low, low + (1 - low) * torch.rand(40, 2)], 1)
    boxes[0] = torch.tensor([0, 0, 1, 1])
    counts = [25, 0, 15]
    expected = roi_align(maps, [*(boxes * torch.tensor([9, 7, 9, 7])).split(counts)], 1, aligned=True).flatten(1)
    assert_close(box_means(maps, boxes.split(counts)), expected)


@pytest.mark.parametrize("keep_aspect", [False, True])
def test_a_box_gets_the_mean_of_what_lies_inside_it(keep_aspect):
    net, values = with_pooler(replace(made.TINY, width=4, keep_aspect=keep_aspect)), np.zeros((32, 64, 3), np.uint8)
    net.backbone.forward = lambda pixels: (pixels[:, [0, 1, 2, 2]].float(),)
    values[:8, 32:, 0], values[16:, :32, 1] = 200, 100  # the image is twice as wide as it is high
    boxes = np.array([[36, 0, 64, 4], [0, 20, 28, 32]], np.float32)  # inside the colours, whose edges resizing blurs
    scene = replace(made.graph(2, np.random.default_rng(0)), boxes=boxes, size=(64, 32))
    images = net.image_format(for_boxes=False)(Image.fromarray(values), scene.size)
    found = features(net, replace(made.batch_of([scene], None, torch.float32), images=images))
    assert found.boxes[:, :2].tolist() == [[200, 0], [0, 100]]
    assert_close(found.unions[:, :2], torch.full((2, 2), 25.0), atol=0.1, rtol=0)
