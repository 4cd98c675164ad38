import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from benchmarks.masks import true_masks
from sgp.apps.masks.segmenters import SamMasks, mrf_masks, run_length
from sgp.data.store import Store
from sgp.errors import SgpError
from tests.commands import sgp


def test_predict_writes_each_entitys_mask_and_draws_it(baseline_run, store, truth, tmp_path):
    (tmp_path / "boxes.jsonl").write_text(truth.to_json())
    options = [f"checkpoint={baseline_run}", f"boxes={tmp_path}/boxes.jsonl", "drawings=png"]
    assert "needs images=" in sgp("predict", *options, "masks=mrf", check=False).error
    drawings = []
    for masks in ("none", "mrf"):
        sgp(
            "predict",
            *options,
            f"images={store.image_path(truth.file)}",
            f"masks={masks}",
            f"run_dir={tmp_path / masks}",
        )
        drawings += [path.read_bytes() for path in (tmp_path / masks).rglob("*.png")]
    assert drawings[0] != drawings[1] and "segmentation" not in (tmp_path / "none/graphs.jsonl").read_text()
    found = [each["segmentation"] for each in json.loads((tmp_path / "mrf/graphs.jsonl").read_text())["entities"]]
    assert coco_mask.iou(found, list(map(run_length, true_masks(truth))), [0] * len(found)).diagonal().min() > 0.6


def test_the_field_finds_the_generated_shapes(shapes):
    store, ious = Store.open(shapes), []
    for graph in list(store.split("test"))[:4]:
        pairs = zip(mrf_masks(store.image(graph.file), graph.boxes), true_masks(graph), strict=True)
        ious += [(found & true).sum() / (found | true).sum() for found, true in pairs]
    assert np.mean(ious) > 0.85


def test_a_large_object_is_found_at_the_images_own_size():
    y, x = np.indices((300, 500))
    truth = (abs(x - 330) / 170 + abs(y - 140) / 100) < 1
    image = Image.fromarray(np.where(truth[..., None], [200, 40, 40], [30, 90, 30]).astype(np.uint8))
    (found,) = mrf_masks(image, np.array([[160.0, 40, 500, 240]]))
    assert (found & truth).sum() / (found | truth).sum() > 0.93


@pytest.mark.parametrize(
    ("box", "most"),
    [([0, 0, 40, 30], 1200), ([-9, -9, 5, 5], 25), ([3, 3, 4, 30], 27), ([5, 5, 5, 9], 0), ([50, 0, 60, 9], 0)],
)
def test_a_mask_stays_inside_its_box_and_the_image(box, most):
    (found,) = mrf_masks(Image.new("RGB", (40, 30), "grey"), np.array([box], np.float32))
    inside = found[max(box[1], 0) : box[3], max(box[0], 0) : box[2]]
    assert found.shape == (30, 40) and min(most, 1) <= inside.sum() == found.sum() <= most
    assert coco_mask.area(run_length(found)) == found.sum()


def test_sam_gives_a_mask_of_the_images_size_for_each_box(tmp_path):
    from transformers import SamConfig, SamImageProcessor, SamModel, SamProcessor

    vision = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_dim": 16, "image_size": 64}
    config = SamConfig(
        vision_config=vision | {"output_channels": 32, "num_pos_feats": 16, "global_attn_indexes": [0]},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 1, "iou_head_hidden_dim": 8},
    )
    SamModel(config).save_pretrained(tmp_path / "sam")
    sizes = {"size": {"longest_edge": 64}, "pad_size": {"height": 64, "width": 64}}
    SamProcessor(SamImageProcessor(**sizes)).save_pretrained(tmp_path / "sam")
    sam, image = SamMasks(str(tmp_path / "sam")), Image.new("RGB", (50, 30))
    masks = list(sam(image, np.tile([[1.0, 2, 20, 25]], (18, 1))))
    assert [(mask.shape, mask.dtype) for mask in masks] == [((30, 50), bool)] * 18
    assert not list(sam(image, np.empty((0, 4))))
    with pytest.raises(SgpError, match="masks=mrf needs no download"):
        SamMasks(str(tmp_path))
