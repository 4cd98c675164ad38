"""`sgp eval checkpoint=RUN`"""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from sgp.data.store import Store
from sgp.evaluation.metrics.f1 import FINAL_METRICS
from sgp.graph import UNKNOWN, Vocabulary
from sgp.models.network import SceneGraphNet, as_baseline
from tests.commands import ROOT, sgp
from tests.evaluation.commands import altered, evaluate, lines, metrics, write_graphs

TASKS = ("predcls", "sgcls")


@pytest.fixture(scope="module")
def scored(gpi_run, tmp_path_factory):
    """The directory of the GPI run's test figures and exports."""
    out = tmp_path_factory.mktemp("scored")
    evaluate(f"checkpoint={gpi_run}", "export=true", out=out)
    return out


@pytest.fixture
def own_run(gpi_run, tmp_path):
    return shutil.copytree(gpi_run, tmp_path / "runs" / "gpi")


def of_ranking(values):
    """An export has every pair, so its final graph is not the run's."""
    return {name: value for name, value in values.items() if name not in FINAL_METRICS}


def test_a_fresh_process_gives_the_figures_that_training_recorded(gpi_run, tmp_path):
    command = [sys.executable, ROOT / "eval.py", f"checkpoint={gpi_run}", "split=val", "report=false", "logger=none"]
    subprocess.run([*command, f"run_dir={tmp_path}", "trainer.batch_size=1,8", "-m"], check=True, cwd=tmp_path)
    recorded = json.loads((gpi_run / "run.json").read_text())["val"]
    expected = {name: value for name, value in recorded.items() if "/" in name}
    for job in "01":
        found = metrics(tmp_path / job)
        figures = {f"{task}/{name}": v for task in TASKS for name, v in found[task].items() if v is not None}
        assert figures == pytest.approx(expected, abs=1e-6)


def test_metrics_json_has_every_figure_and_its_protocol(scored):
    found = metrics(scored)
    names = {f"{family}@{k}" for family in ["R", "ng-R", "mR", "ng-mR", "zR", "ng-zR", "F", "A"] for k in (20, 50, 100)}
    groups = {f"{group}-mR@{k}" for group in ("head", "body", "tail") for k in (20, 50, 100)}
    for task in TASKS:
        assert set(found[task]) == names | {"entity_accuracy", "AP", *FINAL_METRICS} | groups
        low, high = found["intervals"][task]["R@50"]
        assert low < found[task]["R@50"] < high
        recalls = [row["R@50"] or 0 for row in found["per_predicate"][task].values()]
        assert np.mean(recalls) == pytest.approx(found[task]["mR@50"])
    assert found["protocol"].items() >= {"split": "test", "images": 20, "comparable": False, "debias": 0}.items()


@pytest.mark.parametrize("task", TASKS)
def test_scoring_the_export_gives_the_same_figures(scored, shapes, tmp_path, task):
    evaluate(f"predictions={scored / task}.jsonl", f"task={task}", f"data.store={shapes}", out=tmp_path)
    assert of_ranking(metrics(tmp_path)[task]) == of_ranking(metrics(scored)[task])
    assert of_ranking(metrics(tmp_path)["intervals"][task]) == of_ranking(metrics(scored)["intervals"][task])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda run: (run / "best.pt").unlink(), "best.pt is missing"),
        (lambda run: (run / "best.pt").write_bytes((run / "best.pt").read_bytes()[:5000]), "best.pt is truncated"),
        (lambda run: torch.save({"model": {}}, run / "best.pt"), "does not fit the network"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_bad_checkpoint_is_never_scored(own_run, tmp_path, damage, cause):
    damage(own_run)
    assert cause in evaluate(f"checkpoint={own_run}", out=tmp_path / "out", check=False).error
    assert not (tmp_path / "out").exists()


def test_another_vocabulary_is_refused(gpi_run, shapes, tmp_path):
    names = Store.open(shapes).vocabulary
    store = altered(shapes, tmp_path / "s.h5", vocabulary=Vocabulary(("yak", *names.labels[1:]), names.predicates))
    error = evaluate(f"checkpoint={gpi_run}", f"data.store={store}", out=tmp_path / "out", check=False).error
    assert "outside the run's vocabulary" in error and "yak" in error


@pytest.mark.parametrize("task", TASKS)
def test_predictions_do_not_depend_on_the_truth(gpi_run, scored, shapes, tmp_path, task):
    random = np.random.default_rng(0)

    def scramble(graph):
        """Every other image loses its relations, and the rest get false ones."""
        relations = graph.relations[:, [1, 0, 2]][: random.choice([0, 2])]
        labels = random.permutation(graph.labels) if task == "sgcls" else graph.labels
        return replace(graph, relations=relations, labels=labels)

    store = altered(shapes, tmp_path / "s.h5", test=scramble)
    evaluate(f"checkpoint={gpi_run}", f"data.store={store}", f"task={task}", "export=true", out=tmp_path)
    assert lines(tmp_path / f"{task}.jsonl") == lines(scored / f"{task}.jsonl")
    assert metrics(tmp_path)[task]["R@50"] != metrics(scored)[task]["R@50"]


def test_val_figures_say_so_and_never_replace_test_figures(own_run, baseline_run, scored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "newest finished run is scored: runs/gpi" in evaluate().err
    before = metrics(own_run)
    printed = evaluate("split=val", f"compare={baseline_run}").out
    tables = [(own_run / "eval-val" / name).read_text() for name in ("tables.md", "tables.tex")]
    for text in (" ".join(printed.split()), *tables):
        assert text.count("on Shapes, val split, 12 images") == text.count("Model: ") >= 6  # three tables a task
        assert text.count("Graph constraint") == 4
        assert "test split" not in text
    assert "keeps only its own plain test metrics" in evaluate("split=val", out=own_run, check=False).error
    assert "holds test metrics" in evaluate("split=val", out=shutil.copytree(scored, "scored"), check=False).error
    assert metrics(own_run) == before


def test_debias_is_named_kept_apart_and_compared(own_run, scored):
    printed = evaluate(f"checkpoint={own_run}", "task=predcls", "debias=1", f"compare={scored}").out
    assert "PredCls on Shapes, test split, 20 images, debias=1." in printed
    assert not (own_run / "metrics.json").exists()
    found, plain = metrics(own_run / "eval-test-debias-1"), metrics(scored)
    assert found["protocol"]["debias"] == 1
    gap = found["comparison"]["predcls"]["differences"]["mR@50"]["difference"]
    assert gap == pytest.approx(found["predcls"]["mR@50"] - plain["predcls"]["mR@50"]) and gap != 0
    assert "debias" not in (scored / "tables.md").read_text()


def test_compare_takes_a_run_or_its_evaluation(gpi_run, baseline_run, tmp_path):
    evaluate(f"checkpoint={baseline_run}", out=tmp_path / "base")
    printed = evaluate(f"checkpoint={gpi_run}", f"compare={baseline_run}", out=tmp_path / "a").out
    evaluate(f"checkpoint={gpi_run}", f"compare={tmp_path / 'base'}", out=tmp_path / "b")
    ours, theirs = metrics(tmp_path / "a"), metrics(tmp_path / "base")
    assert "Minus: baseline; backbone: tiny" in " ".join(printed.split())
    assert ours["comparison"] == metrics(tmp_path / "b")["comparison"]
    for task in TASKS:
        gap = ours["comparison"][task]["differences"]["R@50"]
        assert gap["difference"] == pytest.approx(ours[task]["R@50"] - theirs[task]["R@50"])
        assert gap["low"] <= gap["difference"] <= gap["high"]


def test_a_refiner_is_compared_with_its_own_baseline(baseline_run, scored, tmp_path, monkeypatch):
    """With the baseline's scores in half precision, as the refiner reads them."""
    last_scores = SceneGraphNet.last_scores
    monkeypatch.setattr(SceneGraphNet, "last_scores", lambda net, batch: as_baseline(last_scores(net, batch)))
    evaluate(f"checkpoint={baseline_run}", out=tmp_path)
    ours, theirs = metrics(scored), metrics(tmp_path)
    for task in TASKS:
        gaps = {name: gap["difference"] for name, gap in ours["comparison"][task]["differences"].items()}
        assert any(gaps.values())
        assert gaps == pytest.approx({name: ours[task][name] - theirs[task][name] for name in gaps})
    assert "Minus: baseline; backbone: tiny" in (scored / "tables.md").read_text() and not theirs.get("comparison")


def test_figures_on_another_split_are_not_compared(gpi_run, scored, tmp_path):
    outcome = evaluate(f"checkpoint={gpi_run}", "split=val", f"compare={scored}", out=tmp_path, check=False)
    assert "other annotations (Shapes, test split, 20 images)" in outcome.error


def test_tasks_add_up_in_a_directory_but_never_across_models(gpi_run, baseline_run, tmp_path):
    for task in TASKS:
        evaluate(f"checkpoint={gpi_run}", f"task={task}", out=tmp_path)
    assert set(metrics(tmp_path)["protocol"]["tasks"]) == set(TASKS)
    evaluate(f"checkpoint={baseline_run}", "task=sgcls", out=tmp_path)
    assert "predcls" not in metrics(tmp_path)
    assert "gpi" not in (tmp_path / "tables.md").read_text()


def test_sgdet_on_the_annotated_boxes_is_sgcls(gpi_run, scored, shapes, tmp_path):
    unnamed = [replace(graph, labels=np.full_like(graph.labels, UNKNOWN)) for graph in Store.open(shapes).split("test")]
    boxes = write_graphs(tmp_path / "mine.jsonl", unnamed)
    evaluate(f"checkpoint={gpi_run}", "task=sgdet", f"boxes={boxes}", "export=true", out=tmp_path)
    found = metrics(tmp_path)["sgdet"]
    assert "boxes: the file mine.jsonl" in (tmp_path / "tables.md").read_text()
    for name in ("R@50", "ng-R@50", "mR@50"):
        assert found[name] == pytest.approx(metrics(scored)["sgcls"][name])
    assert 0 < found["mAP50"] < 100

    evaluate(f"predictions={tmp_path / 'sgdet.jsonl'}", "task=sgdet", f"data.store={shapes}", out=tmp_path / "again")
    assert of_ranking(metrics(tmp_path / "again")["sgdet"]) == of_ranking(found)


def test_sgdet_takes_boxes_from_the_detector_and_names_it(gpi_run, tmp_path):
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    YolosForObjectDetection(YolosConfig(**sizes, image_size=[32, 32], num_detection_tokens=5)).save_pretrained(tmp_path)
    YolosImageProcessor().save_pretrained(tmp_path)
    options = [f"detector.source={tmp_path}", "detector.size=32", "detector.overlap=1", "detector.max_boxes=3"]
    options.append("detector.threshold=0")
    evaluate(f"checkpoint={gpi_run}", "task=sgdet", "export=true", *options, out=tmp_path / "out")
    assert [len(line["entities"]) for line in lines(tmp_path / "out" / "sgdet.jsonl")] == [3] * 20
    named = metrics(tmp_path / "out")["protocol"]["tasks"]["sgdet"]["boxes"]
    assert named.startswith(str(tmp_path)) and "max_boxes=3" in named


def test_a_run_without_pixels_cannot_label_boxes_but_takes_labelled_ones(shapes, tmp_path):
    run = tmp_path / "run"
    sgp("train", f"data.store={shapes}", "model=frequency", "backbone=none", "logger=none", f"run_dir={run}")
    assert "backbone=none" in evaluate(f"checkpoint={run}", "task=sgcls", check=False).error
    boxes = write_graphs(tmp_path / "b.jsonl", Store.open(shapes).split("test"))
    evaluate(f"checkpoint={run}")
    evaluate(f"checkpoint={run}", "task=sgdet", f"boxes={boxes}", out=tmp_path / "out")
    assert "sgcls" not in metrics(run)
    assert metrics(tmp_path / "out")["sgdet"]["R@50"] == pytest.approx(metrics(run)["predcls"]["R@50"])


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["task=sgen"], "task=sgen: it should be 'predcls', 'sgcls' or 'sgdet'"),
        (["split=dev"], "split=dev: it should be 'train', 'val' or 'test'"),
        (["debias=nan"], "debias=nan"),
        (["task=sgdet", "boxes=nowhere.jsonl"], "boxes=nowhere.jsonl: no such file"),
        ([f"boxes={ROOT / 'README.md'}"], "boxes= needs task=sgdet"),
        (["compare=nowhere"], "compare=nowhere is neither a run nor an evaluation's directory"),
        ([f"predictions={ROOT / 'README.md'}"], "checkpoint= does not go with predictions="),
    ],
)
def test_a_mistake_is_named(gpi_run, tmp_path, overrides, cause):
    assert cause in evaluate(f"checkpoint={gpi_run}", *overrides, out=tmp_path, check=False).error
