"""`sgp train`, as a user runs it."""

import json
import shutil
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from torch.testing import assert_close

from sgp.data.store import Store
from sgp.graph import Vocabulary
from tests.commands import SMALL, sgp
from tests.training.run_files import log_of, losses_of, record_of, weights_of
from tests.training.stores import changed_store
from tests.wandb_files import offline_runs

TINY = ["model=baseline", "backbone=tiny", "backbone.size=32", "trainer.epochs=1", *SMALL]


def test_bare_training_trains_the_default_baseline_once(shapes, short_default_parts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["train", f"data.store={shapes}", "data.cache=cache", "backbone=none", "trainer.epochs=1", *SMALL]
    assert "default baseline is trained first" in sgp(*arguments).err
    assert "Reusing the store's default baseline" in sgp(*arguments).err
    first, second = (tmp_path / "runs").iterdir()
    assert [record_of(run)["network"]["refiner"]["name"] for run in (first, second)] == ["gpi_linguistic"] * 2
    assert_close(weights_of(first), weights_of(second), atol=0, rtol=0)


def test_the_seed_decides_the_metrics(gpi, tmp_path):
    for name, seed in ("first", 0), ("again", 0), ("other", 1):
        sgp(*gpi, "trainer.epochs=1", f"seed={seed}", f"run_dir={tmp_path / name}")
    assert log_of(tmp_path / "first") == log_of(tmp_path / "again") != log_of(tmp_path / "other")


@pytest.mark.parametrize("options", [["trainer.batch_size=1"], ["trainer.batch_size=2", "trainer.precision=bf16"]])
def test_images_without_boxes_or_relations_give_finite_losses(shapes, tmp_path, options):
    def sparse(index, graph):
        if (boxes := index % 4) == 3:
            return graph
        return replace(graph, boxes=graph.boxes[:boxes], labels=graph.labels[:boxes], relations=graph.relations[:0])

    store = changed_store(shapes, tmp_path / "sparse.h5", sparse)
    common = ["train", f"data.store={store}", "trainer.epochs=1", "trainer.log_every=1", *SMALL, *options]
    sgp(*common, *TINY, f"run_dir={tmp_path / 'baseline'}")
    for model in ("gpi_linguistic", "gpi_plus"):
        sgp(*common, f"model={model}", f"baseline={tmp_path / 'baseline'}", f"run_dir={tmp_path / model}")
    for run in ("baseline", "gpi_linguistic", "gpi_plus"):
        losses = [line["train/loss"] for line in log_of(tmp_path / run) if "train/loss" in line]
        assert len(losses) >= 30 and np.isfinite(losses).all() and max(losses) > 0


def test_a_refiner_trains_in_bf16_together_with_its_baseline(few):
    common = ["train", "data.store=few.h5", "trainer.workers=0", "trainer.log_every=1"]
    sgp(*common, *TINY, "pooler=layout", "pooler.width=8", "trainer.epochs=0", "run_dir=base")
    keys = ["model=gpi_no_attention", "baseline=base", "trainer.stages=[pooler,relation_model,refiner]", *SMALL]
    sgp(*common, *keys, "trainer.precision=bf16", "trainer.epochs=1", "run_dir=gpi")
    losses = [line["train/loss"] for line in log_of(few / "gpi") if "train/loss" in line]
    assert losses and np.isfinite(losses).all()


def test_the_best_checkpoint_follows_the_monitor_and_training_stops_early(gpi, tmp_path):
    options = ["trainer.monitor=predcls/mR@20", "trainer.patience=2", "trainer.epochs=40", "trainer.learning_rate=0.01"]
    assert "Stopped early" in sgp(*gpi, *options, f"run_dir={tmp_path}").err
    merits = [(line["val/predcls/mR@20"], -line["val/loss"]) for line in log_of(tmp_path) if "val/recall" in line]
    assert record_of(tmp_path)["best_epoch"] == merits.index(max(merits)) == len(merits) - 3


def test_probabilities_are_cached_again_when_the_store_or_the_baseline_changes(few, tmp_path):
    shapes = few / "few.h5"
    store, baseline = changed_store(shapes, tmp_path / "store.h5", lambda _, graph: graph), tmp_path / "baseline"

    def train_baseline(seed):
        shutil.rmtree(baseline, ignore_errors=True)
        sgp("train", f"data.store={store}", *TINY, f"seed={seed}", f"run_dir={baseline}")

    def writes_probabilities():
        shutil.rmtree(tmp_path / "crf", ignore_errors=True)
        options = ["model=crf", f"baseline={baseline}", "logger=none", f"run_dir={tmp_path / 'crf'}"]
        return "probabilities-val" in sgp("train", f"data.store={store}", *options).err

    train_baseline(0)
    assert writes_probabilities() and not writes_probabilities()
    train_baseline(1)
    assert writes_probabilities()
    changed_store(shapes, store, lambda _, graph: replace(graph, boxes=graph.boxes * 0.9))
    assert writes_probabilities()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("trainer.epoch=3", ["trainer.epoch", "did you mean epochs", "batch_size"]),
        ("model=gpi", ["model=gpi", "gpi_linguistic"]),
        ("backbone=dino", ["backbone=dino", "dinov2_small"]),
        ("model.attention=full", ["model.attention=full", "neighbor"]),
        ("trainer.epochs=many", ["trainer.epochs=many", "integer"]),
        ("trainer.batch_size=0", ["trainer.batch_size=0", "greater than 0"]),
        ("trainer.monitor=R@50", ["trainer.monitor=R@50", "sgcls/R@50"]),
        ("trainer.device=gpu", ["trainer.device=gpu", "cuda"]),
        ("trainer.device=cpu trainer.cuda_graphs=true", ["cuda_graphs", "GPU"]),
    ],
)
def test_a_mistyped_override_gives_one_line_with_the_choices(gpi, tmp_path, override, words):
    outcome = sgp(*gpi, *override.split(), f"run_dir={tmp_path}", check=False)
    assert all(word in outcome.error for word in words), outcome.error
    assert "Traceback" not in outcome.err and not (tmp_path / "run.json").exists()


@pytest.mark.parametrize("run", ["baseline_run", "gpi_run"])
def test_fine_tuning_keeps_the_weights_of_classes_with_the_same_name(
    shapes, short_default_parts, tmp_path, request, run
):
    run, old = request.getfixturevalue(run), Store.open(shapes).vocabulary
    new = Vocabulary.of(["extra", "planet", *old.labels[:0:-1]], old.predicates[:0:-1])  # "moon" is now "planet"
    labels = np.array([new.label_index.get(name, 1) for name in old.labels])
    predicates = np.array([new.predicates.index(name) for name in old.predicates])

    def renamed(_, graph):
        relations = np.column_stack([graph.relations[:, :2], predicates[graph.relations[:, 2]]])
        return replace(graph, vocabulary=new, labels=labels[graph.labels], relations=relations)

    store = changed_store(shapes, tmp_path / "other.h5", renamed, new)
    options = [f"data.store={store}", f"init_from={run}", "trainer.epochs=0", "logger=none"]
    said = sgp("train", *options, f"run_dir={tmp_path / 'tuned'}").err
    assert "Kept the weights of 15 labels; reset 2: extra, planet" in said
    before, after = weights_of(run, "best"), weights_of(tmp_path / "tuned")
    entity, predicate = (
        ("refiner.rho_entity.6", "refiner.rho_relation.6")
        if "refiner.label_words" in before
        else ("relation_model.entity_head.classifier.3", "relation_model.relation_head.classifier.layers.5")
    )
    assert torch.equal(after[f"{entity}.weight"][labels[1:]], before[f"{entity}.weight"][1:16])
    assert not torch.equal(after[f"{entity}.weight"][1], before[f"{entity}.weight"][0])
    assert torch.equal(after[f"{predicate}.weight"][predicates], before[f"{predicate}.weight"][:7])


def test_wandb_needs_no_key_and_gets_the_whole_run(gpi, tmp_path, monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:1")
    run = tmp_path / "run"
    keys = ["logger=wandb", "logger.project=mine", "logger.weights=true"]
    assert "wandb sync" in sgp(*gpi, *keys, "trainer.epochs=1", f"run_dir={run}").err
    (logged,) = offline_runs(run)
    assert (logged.project, logged.id) == ("mine", record_of(run)["id"])
    assert logged.config["model"] == yaml.safe_load((run / "config.yaml").read_text())["model"]
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert all(line.items() <= sent.items() for line, sent in zip(lines, logged.history, strict=False))
    names = {name for line in logged.history for name in line}
    terms = ["loss_entities", "loss_predicates", "learning_rate", "images_per_second"]
    assert names >= {*(f"train/{term}" for term in terms), "val/sgcls/R@50", "val/predcls/ng-R@100"}
    assert logged.artifacts[logged.group] == ["best.pt", "config.yaml", "run.json"]

    assert len([*run.glob("wandb/offline-run-*/artifacts/staging/*")]) == 3  # they move with the run

    monkeypatch.setenv("WANDB_PROJECT", "from-environment")
    sgp("train", f"run_dir={run}", "resume=true", "trainer.epochs=2")
    first, second = offline_runs(run)
    assert (second.id, second.group, second.project) == (logged.id, logged.group, "from-environment")
    assert [line["_step"] for line in first.history + second.history] == [*range(len(log_of(run)))]


def test_a_multirun_gives_two_directories_and_two_wandb_runs(gpi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = sgp(*gpi, "logger=wandb", "trainer.epochs=0", "model.steps=1,3", "run_dir=both", "--multirun").out
    assert (
        "val split" in printed
        and "GPI, neighbor attention, model.steps=3" in printed
        and (tmp_path / "both/val/table.tex").exists()
    )
    (first,), (second,) = (offline_runs(tmp_path / "both" / job) for job in "01")
    assert first.id != second.id
    assert [run.config["model"]["steps"] for run in (first, second)] == [1, 3]


@pytest.mark.parametrize(
    "override", ["trainer.monitor=R@50", "words.file=none.txt", "trainer.cuda_graphs=true", "backbone=null", "run_dir="]
)
def test_a_mistake_is_refused_before_the_default_baseline_is_trained(shapes, tmp_path, monkeypatch, override):
    monkeypatch.chdir(tmp_path)
    keys = [f"data.store={shapes}", "data.cache=cache", "backbone=tiny", "trainer.device=cpu", "logger=none"]
    assert override.partition("=")[2] in sgp("train", *keys, override, check=False).error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("override", ["~logger", "~seed", "~words", "~trainer.epochs"])
def test_removing_a_key_is_refused_by_name(gpi, tmp_path, override):
    assert override[1:] in sgp(*gpi, f"run_dir={tmp_path / 'run'}", override, check=False).error


def test_a_cache_needs_room_and_follows_the_precision(gpi, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    arguments = [*gpi, f"data.cache={cache}", "trainer.epochs=0"]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
        assert "data.cache=DIR" in sgp(*arguments, f"run_dir={tmp_path / 'run'}", check=False).error
    sgp(*arguments, f"run_dir={tmp_path / 'run'}")
    assert not list(cache.glob(".*.partial"))
    sgp("eval", f"checkpoint={tmp_path / 'run'}", f"data.cache={cache}", "report=false", "logger=none")
    assert len(list(cache.glob("features-test-*"))) == 1
    sgp(*arguments, "trainer.precision=bf16", f"run_dir={tmp_path / 'bf16'}")
    assert len(list(cache.glob("features-val-*"))) == 2


def test_the_compiled_step_learns_what_the_eager_one_does(gpi, tmp_path, monkeypatch):
    """Without a C compiler: the graph is traced whole, and run by eager kernels."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    keys = [
        "model.dropout=0",
        "trainer.baseline_dropout=false",
        "model.steps=1",
        "trainer.epochs=2",
        "trainer.batch_size=60",
        "trainer.learning_rate=0.01",
    ]
    for compiled in (False, True):
        sgp(*gpi, *keys, f"trainer.compile={compiled}", f"run_dir={tmp_path / str(compiled)}")
    eager, compiled = (losses_of(tmp_path / run) for run in ("False", "True"))
    assert len(eager) == 2 and eager[1] < eager[0] and compiled == pytest.approx(eager, rel=1e-4)


def test_a_model_without_weights_hands_its_baseline_on_to_a_fine_tuning(shapes, baseline_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = [f"data.store={shapes}", "logger=none", "model=crf"]
    sgp("train", *keys, f"baseline={baseline_run}", "run_dir=first")
    sgp("train", *keys, "model=baseline", "init_from=first", "trainer.epochs=0", "run_dir=second")
    assert_close(weights_of(tmp_path / "second"), weights_of(baseline_run, "best"))
    assert "backbone.size" in sgp("train", *keys, f"baseline={baseline_run}", "backbone.size=64", check=False).error


def test_fine_tuning_with_a_frozen_backbone_keeps_the_trained_one(shapes, baseline_run, tmp_path):
    keys = [f"data.store={shapes}", f"data.cache={tmp_path / 'cache'}", "logger=none", "trainer.epochs=1"]
    sgp("train", *keys, f"init_from={baseline_run}", "backbone.train=false", f"run_dir={tmp_path}")
    before, after = weights_of(baseline_run, "best"), weights_of(tmp_path)
    same = {name for name in before if torch.equal(before[name], after[name])}
    assert same >= {name for name in before if name.startswith("backbone.")} != set()
    assert "relation_model.entity_head.classifier.3.weight" in before.keys() - same


@pytest.mark.parametrize("monitor", ["recall_and_ap", "recall"])
def test_saturated_recall_does_not_keep_the_untrained_model(shapes, tmp_path, monitor):
    """With one predicate and three boxes, any model recalls everything."""
    vocabulary = Vocabulary.of(["thing"], ["left of"])

    def left_of(_, graph):
        x = graph.boxes[:3, 0]
        relations = np.array([[i, j, 1] for i, j in np.argwhere(x[:, None] < x)]).reshape(-1, 3)
        return replace(
            graph, vocabulary=vocabulary, boxes=graph.boxes[:3], labels=0 * graph.labels[:3], relations=relations
        )

    store = changed_store(shapes, tmp_path / "store.h5", left_of, vocabulary)
    keys = ["model=baseline", "backbone=none", "trainer.epochs=4", "trainer.batch_size=8", f"trainer.monitor={monitor}"]
    said = sgp("train", f"data.store={store}", *keys, *SMALL, f"run_dir={tmp_path}").err
    untrained, kept = log_of(tmp_path)[0], record_of(tmp_path)["val"]
    assert untrained["val/recall"] == 100 and kept["predcls/AP"] > untrained["val/predcls/AP"] + 10
    assert "train: loss" in said and "val: loss" in said
    assert said.startswith("Device: cpu") and said.endswith(f"Next: sgp eval checkpoint={tmp_path}\n")
