"""Wrote `e92f71e/`, which is never rewritten. Only the code of commit e92f71e may run it:

OMP_NUM_THREADS=1 PYTHONPATH=CHECKOUT_OF_e92f71e:tests/released/programs/e92f71e python tests/released/write_e92f71e.py
"""

import json
import shutil
import signal
from pathlib import Path
from unittest import mock

import torch
import transformers
from observed import PIXELS, PROBABILITY, losses_of, scores_of
from pytest import approx
from writing import HERE, WORK, begin, check_differs, keep, metrics_of, stopping_at, train

import sgp as package
from tests.commands import sgp
from tests.detection.conftest import write_owl

FP32 = "trainer.precision=fp32"  # or the scores would depend on whether the CPU has bf16
TINY = "backbone=tiny backbone.size=48 backbone.width=16"
TINIER = "backbone=tiny backbone.width=8"
NARROW = "model.width=8 model.label_width=4 model.dropout=0"
HEADS = f"{NARROW} model.feature_dropout=0"
FIT = "trainer.batch_size=4 trainer.learning_rate=0.01 trainer.patience=20"
BRIEF = f"{FIT} trainer.epochs=3"
WORDS = "words.file=words.txt"
LONG = "trainer.batch_size=4 trainer.learning_rate=0.005 trainer.patience=20 trainer.epochs=16"
ON_FEATURES = f"{TINIER} {LONG} trainer.monitor=loss {WORDS}"
GPI = f"model.width=4 model.layers=1 {FIT} trainer.epochs=12 {WORDS}"
PLUS = f"model=gpi_plus {HEADS} model.context_width=4 {FIT} trainer.epochs=8 {WORDS}"
DETECTOR = "model=detector model.layers=1 trainer.learning_rate=0.004"
DETECTED = "detector.source=detector detector.max_boxes=6"
PRETRAINED = "backbone=dinov2_small backbone.source=dinov2 backbone.size=32 backbone.width=8"
FINE_TUNED = f"{PRETRAINED} backbone.train=true trainer.backbone_learning_rate=0.005"
OWN = f"--config-dir={HERE / 'programs/e92f71e/configs'}"
RUNS = {
    "baseline": f"model=baseline {TINY} backbone.size=96 {HEADS} {LONG}",
    "blind": f"model=baseline backbone=none {HEADS} {BRIEF}",
    "frequency_alone": "model=frequency",
    "frequency": "model=frequency baseline=baseline",
    "crf": "model=crf baseline=baseline trainer.monitor=sgcls/entity_accuracy",
    "topics": "model=topics baseline=baseline trainer.monitor=sgcls/entity_accuracy",
    "lu": f"model=lu model.width=8 {ON_FEATURES}",
    "imp": f"model=imp {NARROW} {ON_FEATURES}",
    "graph_rcnn": f"model=graph_rcnn {NARROW} model.proposals=8 {ON_FEATURES}",
    "motifs": f"model=motifs {NARROW} {ON_FEATURES}",
    "transformer": f"model=transformer {NARROW} model.heads=2 model.object_layers=1 {ON_FEATURES}",
    "vctree": f"model=vctree {NARROW} {ON_FEATURES}",
    "penet": f"model=penet {NARROW} {ON_FEATURES}",
    "gpi_no_attention": f"model=gpi_no_attention baseline=baseline {GPI} trainer.monitor=loss",
    "gpi_neighbor_attention": f"model=gpi_neighbor_attention baseline=baseline {GPI}",
    "gpi_linguistic": f"model=gpi_linguistic baseline=baseline {GPI}",
    "gpi_plus": f"{PLUS} baseline=baseline",
    "gpi_plus_layout": f"{PLUS} baseline=baseline model.layout=true",
    "detector": f"{DETECTOR} {TINY} model.width=16 trainer.epochs=20 trainer.batch_size=2 trainer.patience=20",
    "shared_detector": f"model=baseline {DETECTED} {HEADS} {BRIEF}",
    "separate_detector": f"model=baseline {DETECTED} {FINE_TUNED} {HEADS} {BRIEF}",
    "blind_detector": f"model=baseline {DETECTED} backbone=none {HEADS} {BRIEF}",
    "relabel": f"model=baseline {DETECTED} detector.relabel=true detector.overlap=0.3 {HEADS} {BRIEF}",
    "gpi_inherited_detector": f"model=gpi_neighbor_attention baseline=shared_detector {GPI}",
    "gpi_added_detector": f"model=gpi_neighbor_attention baseline=baseline {DETECTED} {GPI}",
    "sgdet": f"experiment=sgdet backbone.source=owl detector.max_boxes=6 {HEADS} {BRIEF}",
    "open_vocabulary": f"model=baseline detector.source=owl detector.max_boxes=6 {HEADS} {BRIEF}",
    "pretrained": f"model=baseline {PRETRAINED} {HEADS} {FIT} trainer.epochs=8",
    "own_transformer": f"model=box_transformer loss=class_weighted {DETECTED} {BRIEF} {OWN}",
    "own_refiner": f"model=second_opinion loss=plain baseline=baseline {BRIEF} {OWN}",
}
SHARE_A_BACKBONE = [
    "shared_detector",
    "relabel",
    "gpi_inherited_detector",
    "sgdet",
    "open_vocabulary",
    "own_transformer",
]
STOPPED = "trainer.batch_size=16 trainer.learning_rate=0.01 trainer.epochs=3 trainer.log_every=1"  # 3 steps an epoch
UNFINISHED = {
    "unfinished_baseline": f"model=baseline {TINIER} {HEADS}",
    "unfinished_detector": f"{DETECTOR} {TINIER} backbone.size=32 model.width=8",
    "unfinished_shared_detector": f"model=baseline {DETECTED} {HEADS}",
    "unfinished_gpi": f"model=gpi_linguistic baseline=baseline {GPI}",  # its dropout needs the saved random state
    "unfinished_average": f"model=baseline backbone=none {HEADS} trainer.average=0.8",
}


def write_sure_owl(folder):
    """With logits that are far apart, so that no label or box is chosen by a near tie."""
    network = write_owl(folder)
    network.config.text_config.update({"bos_token_id": 53, "eos_token_id": 54})  # or all prompts give one embedding
    torch.manual_seed(0)
    for weight in network.owlvit.text_model.encoder.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    torch.nn.init.constant_(network.class_head.logit_scale.bias, 40)
    torch.nn.init.constant_(network.class_head.logit_shift.bias, 0.05)
    torch.nn.init.normal_(network.class_head.logit_shift.weight, std=0.02)
    network.save_pretrained(folder)


def write_dinov2(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_ratio": 1}
    config = transformers.Dinov2Config(**sizes, image_size=16, patch_size=4, initializer_range=0.2)
    transformers.Dinov2Model(config).save_pretrained(folder)
    normalisation = {"image_mean": [0.6, 0.5, 0.4], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))


def check(name, tasks):
    """The scores must come from the run's own training, and from both sides of a mixture with a detector.

    They must not hang on a near tie.
    """
    record = json.loads(Path(name, "run.json").read_text())
    assert record["best_epoch"] or not record["parameters"], f"{name}: its best checkpoint is the untrained one"
    assert all(max(graph["label_scores"]) > 25 * PROBABILITY for graph in scores[name].values()), f"{name}: too unsure"
    if baseline := dict(option.split("=") for option in RUNS[name].split()).get("baseline"):
        keys = ["relations"] if name == "frequency" else ["relations", "label_scores"]  # it keeps the baseline's labels
        check_differs(name, scores[name], scores[baseline], keys)
    for share in (0.0, 1.0) if name in SHARE_A_BACKBONE else ():
        with mock.patch("sgp.models.layers.heads.DETECTOR_SHARE", share):
            check_differs(name, scores[name], scores_of(package.load(name), WORK, inputs, tasks), ["label_scores"])
    predictor = package.load(name)
    torch.manual_seed(0)
    for weight in predictor._pipeline.model.parameters():
        weight.data *= 1 + 2e-5 * torch.randn_like(weight)
    for case, graph in scores_of(predictor, WORK, inputs, tasks).items():
        for key, values in graph.items():
            near = approx(scores[name][case][key], abs=(PIXELS if key == "boxes" else PROBABILITY) / 2)
            assert values == near, f"{name}: rounding errors change its {key} in {case}"


print("Writing with", package.__file__)
inputs, scores = begin("data.train=48 data.val=8 data.test=8", images=2), {}
write_sure_owl(Path("owl"))
write_dinov2(Path("dinov2"))

for name, options in RUNS.items():
    train(name, f"{FP32} {options}")
    metrics = metrics_of(name, name if name == "baseline" else f"scratch/{name}", "lab_models")
    scores[name] = scores_of(package.load(name), WORK, inputs, metrics)
    check(name, metrics)
    keep(name, {"metrics": metrics, "scores": scores[name]})
    for file in ("last.pt", "metrics.jsonl") if name != "blind" else ():  # which leaves a run as it is shared
        Path(name, file).unlink()

sgp("eval", "checkpoint=shared_detector", "run_dir=evaluation", "export=true", "report=false", "logger=none")

for name, options in UNFINISHED.items():
    with stopping_at(8 if DETECTED in options else 4):  # a step on detected boxes too has two updates
        assert train(name, f"{FP32} {options} {STOPPED}", check=False).status == 128 + signal.SIGTERM
    resumed = Path(shutil.copytree(name, f"scratch/{name}"))
    sgp("train", f"run_dir={resumed}", "resume=true")
    keep(name, losses_of(resumed))
keep("unfinished_average_val", losses_of(Path("scratch/unfinished_average"), "val"))

shutil.rmtree("scratch")
shutil.rmtree("shapes.cache")
for file in [Path("words.txt"), *WORK.rglob("*.lock")]:
    file.unlink()
shutil.move(WORK / "expected", HERE / "e92f71e/expected")
shutil.make_archive(HERE / "e92f71e/stored", "xztar", WORK)  # runs repeat their baseline's and detector's weights
shutil.rmtree(WORK)
