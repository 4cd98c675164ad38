"""Defaults follow the size of the store."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sgp.api.config import CONFIGS, compose, overrides_of
from sgp.api.plan import new_job
from sgp.api.sizing import sized
from sgp.batch import Scores
from sgp.errors import SgpError
from sgp.runs.runtime import Runtime
from sgp.training.baseline_noise import matching_noise
from sgp.training.loop import Trainer
from tests.commands import sgp
from tests.models import made
from tests.training.run_files import config_of, log_of, record_of
from tests.training.stores import train

VG150 = 57_723  # training images
SCHEDULE = ("epochs", "batch_size", "learning_rate", "weight_decay", "patience", "grad_clip")
PAPER, ON_FEATURES = (10, 20, 1e-4, 0, 5, None), (20, 16, 2e-3, 0.1, 10, None)
GPI = {"width": 500, "layers": 3, "steps": 2, "dropout": 0.1}
HEADS = {"width": 128, "label_width": 64, "dropout": 0.4, "prior_weight": 0.5}
BASELINE = HEADS | {"width": 256, "feature_dropout": 0.5, "prior_smoothing": 200}
# The schedule, the weight of "no relation" and the sizes that each model was released with.
RELEASED = {
    "baseline": (ON_FEATURES, 0.5, BASELINE),
    "crf": (PAPER, 0.1, {"iterations": 20, "smoothing": 5}),
    "detector": ((5, 8, 1e-3, 1e-4, 5, 10), 0.1, {"width": 128, "layers": 3, "matches": 3}),
    "frequency": (PAPER, 0.1, {}),
    "gpi_linguistic": (PAPER, 0.1, GPI),
    "gpi_neighbor_attention": (PAPER, 0.1, GPI),
    "gpi_no_attention": (PAPER, 0.1, GPI),
    "gpi_plus": ((20, 16, 2e-3, 0.1, 20, None), 0.5, BASELINE | {"context_width": 64}),
    "graph_rcnn": (ON_FEATURES, 0.5, HEADS | {"layers": 2, "proposals": 128}),
    "imp": (ON_FEATURES, 0.5, HEADS | {"iterations": 3}),
    "lu": (ON_FEATURES, 0.5, {"width": 64}),
    "motifs": (ON_FEATURES, 0.5, HEADS),
    "penet": (ON_FEATURES, 0.5, HEADS | {"dropout": 0.2, "prototype_weight": 0.02}),
    "topics": (PAPER, 0.1, {"topics": 6, "alpha": 0.3, "smoothing": 0.1, "iterations": 100}),
    "transformer": (ON_FEATURES, 0.5, HEADS | {"heads": 4, "object_layers": 2, "edge_layers": 1}),
    "vctree": (ON_FEATURES, 0.5, HEADS),
}


def schedule_of(config):
    return tuple(config["trainer"][key] for key in SCHEDULE)


def planned(*texts, **keys):
    """The configuration that a new run on few.h5 would keep."""
    overrides = overrides_of(["data.store=few.h5", *texts], keys)
    return new_job(compose("train", overrides), overrides, "new", Runtime(torch.device("cpu"))).config


@pytest.mark.quick
@pytest.mark.parametrize(
    ("images", "epochs", "patience", "batch_size", "rate"),
    [
        (1, 160, 64, 4, 1e-2),
        (125, 160, 64, 4, 1e-2),
        (250, 80, 32, 4, 1e-2),
        (500, 40, 16, 4, 1e-2),
        (5_000, 20, 8, 16, 1e-3),
        (50_000, 10, 4, 64, 1e-4),
        (10**7, 10, 4, 64, 1e-4),
    ],
)
def test_a_value_moves_between_its_ends_and_tiny_stores_train_longer(images, epochs, patience, batch_size, rate):
    trainer = {"epochs": "by_size(40, 10)", "patience": "by_size(16, 4)", "batch_size": "by_size(4, 64)"}
    trainer |= {"learning_rate": "by_size(1.0e-2, 1.0e-4)", "log_every": 7, "sized_for": None}
    found = sized({"model": {"name": "any"}, "trainer": trainer}, images)["trainer"]
    assert [*found.values()] == [epochs, patience, batch_size, rate, 7, None]
    assert [*map(type, found.values())][:4] == [int, int, int, float]


@pytest.mark.quick
@pytest.mark.parametrize("value", ["by_size(0, 3)", "by_size(few, 3)"])
def test_a_bad_end_is_refused_by_its_key(value):
    with pytest.raises(SgpError, match=r"trainer\.epochs"):
        sized({"model": {"name": "any"}, "trainer": {"epochs": value, "sized_for": None}}, 100)


@pytest.mark.parametrize("name", RELEASED)
def test_on_vg150_a_model_has_the_settings_that_it_was_released_with(name):
    schedule, no_relation_weight, sizes = RELEASED[name]
    config = sized(compose("train", [f"model={name}"]), VG150)
    assert config["trainer"]["baseline_dropout"] is False
    assert schedule_of(config) == schedule and config["model"].items() >= sizes.items()
    assert (config["loss"]["entity_weight"], config["loss"]["no_relation_weight"]) == (4, no_relation_weight)


@pytest.mark.quick
def test_every_released_model_is_still_shipped():
    assert RELEASED.keys() <= {file.stem for file in (CONFIGS / "model").iterdir()}


def test_the_paper_s_experiment_keeps_its_settings_on_any_store(few):
    config = planned("experiment=paper", "backbone=tiny", "baseline=run")
    assert schedule_of(config) == PAPER and config["model"].items() >= GPI.items()
    assert (config["loss"]["entity_weight"], config["loss"]["no_relation_weight"]) == (4, 0.1)
    assert schedule_of(planned("baseline=run")) != PAPER


def test_the_user_an_experiment_and_a_model_s_file_win_and_the_log_has_the_rest(few):
    files = {
        "model/mine": "defaults: [gpi_no_attention]\nmodel: {width: 9}\ntrainer: {patience: 3}",
        "experiment/mine": "trainer: {learning_rate: 0.0123}",
    }
    for name, text in files.items():
        (few / "mine" / name).parent.mkdir(parents=True)
        (few / f"mine/{name}.yaml").write_text(f"# @package _global_\n{text}")
    keys = ["--config-dir=mine", "model=mine", "experiment=mine", "trainer.epochs=1", "baseline=run", "logger=none"]
    said = sgp("train", "data.store=few.h5", *keys, "run_dir=new").err
    trainer, model = (config_of(few / "new")[section] for section in ("trainer", "model"))
    assert (model["width"], trainer["patience"], trainer["learning_rate"], trainer["epochs"]) == (9, 3, 0.0123, 1)
    (line,) = [line for line in said.splitlines() if line.startswith("For 12 training images")]
    assert f"trainer.batch_size={trainer['batch_size']}" in line
    assert not [key for key in ("width", "patience", "learning_rate", "epochs") if f".{key}=" in line]


@pytest.mark.quick
@pytest.mark.parametrize("dropout", [True, False])
def test_a_refiner_reads_its_baseline_with_dropout_only_while_it_trains(dropout):
    net, batch = made.disturbed("gpi_no_attention"), replace(made.example([3, 4])[0], baseline=None)
    net.baseline_dropout = dropout
    plain, trained_on, again = (net.train(mode).with_baseline(batch).baseline for mode in (False, True, False))
    assert torch.equal(plain.entities, again.entities) and torch.equal(plain.entities, trained_on.entities) != dropout
    assert sized(compose("train", []), 4000 if dropout else 6000)["trainer"]["baseline_dropout"] is dropout


@pytest.mark.quick
def test_noise_reaches_the_scores_that_a_refiner_trains_on_but_no_given_label():
    net, (batch, targets), seen = made.disturbed("gpi_no_attention"), made.example([3, 4]), []
    batch = net.with_baseline(replace(batch, baseline=None, labels=torch.tensor([1] + [-1] * 6)))
    net.baseline_noise, net.refiner.loss = 2, lambda batch, _: seen.append(batch.baseline) or {}
    net.train_only(["refiner"]).train().loss(batch, targets)
    change = seen[0].predicates - batch.baseline.predicates
    assert 1.5 < change.var(1).mean().sqrt() < 2.5 and seen[0].predicates.logsumexp(1).abs().max() < 1e-6
    assert (seen[0].entities == batch.baseline.entities).all(1).tolist() == [True] + [False] * 6


@pytest.mark.quick
@pytest.mark.parametrize(("val_is_known", "expected"), [(True, 0), (False, 2)])
def test_a_baseline_gets_noise_only_if_it_errs_less_in_training_than_on_val(val_is_known, expected):
    net, (batch, targets) = made.disturbed("gpi_no_attention"), made.example([9, 8])
    doubtful = Scores(batch.entity_scores(torch.zeros_like(batch.baseline.entities)), 0 * batch.baseline.predicates - 9)
    right = replace(doubtful, predicates=(3 * targets.predicates).log_softmax(1))
    train, val = (
        SimpleNamespace(
            graphs=[0],
            box_counts=np.array([17]),
            examples=lambda _, scores=scores: [(replace(batch, baseline=scores), targets)],
        )
        for scores in (right, right if val_is_known else doubtful)
    )
    assert matching_noise(net, train, val, net.refiner.criterion) == expected


def test_a_refiner_starts_from_its_baseline_s_loss(few):
    train("loss=focal", "loss.gamma=1.5", "loss.no_relation_weight=0.37", "trainer.epochs=0", "run_dir=focal")
    theirs = config_of(few / "focal")["loss"]
    assert planned("baseline=focal")["loss"] == theirs and theirs["gamma"] == 1.5
    assert planned("baseline=focal", "loss.no_relation_weight=0.2")["loss"] == theirs | {"no_relation_weight": 0.2}
    other = planned("baseline=focal", "loss=reweighted")["loss"]
    assert other["_target_"].endswith("Reweighted") and other["no_relation_weight"] == 0.37 and "gamma" not in other
    default = planned("backbone=none", f"trainer.sized_for={VG150}")
    assert default["loss"] == default["first_phases"]["relation_model"]["loss"]


def test_gpi_with_its_defaults_beats_its_baseline_on_a_small_store(shapes, baseline_run, tmp_path, monkeypatch):
    baseline, validate = record_of(baseline_run)["val"], Trainer.validate

    def until_it_has(trainer):
        """The rest of the schedule could only replace the best checkpoint by a better one."""
        validate(trainer)
        if all(trainer.progress.best[name] > baseline[name] + 5 for name in ("recall_and_ap", "sgcls/R@50")):
            trainer.epochs = trainer.progress.epoch

    monkeypatch.setattr(Trainer, "validate", until_it_has)
    sgp("train", f"data.store={shapes}", f"baseline={baseline_run}", "logger=none", f"run_dir={tmp_path}")
    # GPI reads the baseline in half precision, in which two look-alike labels may tie.
    assert log_of(tmp_path)[0]["val/sgcls/R@50"] == pytest.approx(baseline["sgcls/R@50"], abs=2)
    assert all(record_of(tmp_path)["val"][name] > baseline[name] + 5 for name in ("recall_and_ap", "sgcls/R@50"))
