"""What a release wrote, and what was written against it, keeps working. The examples here are never rewritten.

`COMMIT/` is from `write_COMMIT.py`, and `programs/COMMIT/` is a user's code of that time. `3c22fb4/` has runs of format
1, and `e92f71e/stored.tar.xz` of format 2. `v1/` has earlier runs of format 1.
"""

import json
import os
import runpy
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

import sgp as package
from tests.commands import ROOT, sgp
from tests.released.observed import PIXELS, PROBABILITY, losses_of, scores_of

HERE = Path(__file__).parent
WRITTEN_IN = "/tmp/sgp"
MODULES = {"3c22fb4": "own_models", "e92f71e": "lab_models"}  # with each release's user's models
RENAMED = {".frames": ".image_sizes", "insights": "diagnostics"}  # the upgrade step for programs of 3c22fb4
POINTS = 1.0  # of a metric in percent, which moves in steps when near ties swap

PINNED = sorted(f"{path.parents[1].name}/{path.stem}" for path in HERE.glob("*/expected/*.json"))
UNFINISHED = [run for run in PINNED if "/unfinished_" in run and not run.endswith("_val")]
FINISHED = [run for run in PINNED if "/unfinished_" not in run and not run.endswith("/inputs")]
WITH_LAST_CHECKPOINT = [*sorted(f"v1/{path.parent.name}" for path in HERE.glob("v1/*/last.pt")), "e92f71e/blind"]


def read(path):
    return json.loads(path.read_text())


def expected(run):
    release, name = run.split("/")
    return read(HERE / release / "expected" / f"{name}.json")


def on_cpu(*arguments):
    return sgp(*arguments, "logger=none", "trainer.device=cpu")


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """One copy of the kept files, as if they had been written there, with the users' models imported."""
    folder = tmp_path_factory.mktemp("released")
    for name in ("3c22fb4", "v1", "programs"):
        shutil.copytree(HERE / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.unpack_archive(HERE / "e92f71e/stored.tar.xz", folder / "e92f71e", filter="data")
    for file in (*folder.glob("*/*/run.json"), *folder.glob("*/*/config.yaml")):
        file.write_text(file.read_text().replace(WRITTEN_IN, str(file.parents[1])))
    models = folder / "programs/3c22fb4/own_models.py"
    for old, new in RENAMED.items():
        models.write_text(models.read_text().replace(old, new))
    with pytest.MonkeyPatch.context() as patch:
        for release, module in MODULES.items():
            patch.syspath_prepend(folder / "programs" / release)
            import_module(module)
        yield folder


@pytest.fixture
def copy_of(kept, tmp_path):
    """For a test that writes into a run or an evaluation."""
    return lambda name: Path(shutil.copytree(kept / name, tmp_path / "copy"))


def check_scores(predictor, run, kept):
    release, pinned = run.split("/")[0], expected(run)
    found = scores_of(predictor, kept / release, expected(f"{release}/inputs"), pinned["metrics"])
    assert found.keys() == pinned["scores"].keys()
    for case, graph in pinned["scores"].items():
        for key, values in graph.items():
            tolerance = PIXELS if key == "boxes" else PROBABILITY
            assert found[case][key] == pytest.approx(values, abs=tolerance), f"{case}: {key}"


def check_metrics(folder, run):
    metrics = read(folder / "metrics.json")
    for task, pinned in expected(run)["metrics"].items():
        assert {key: metrics[task][key] for key in pinned} == pytest.approx(pinned, abs=POINTS), task


@pytest.mark.parametrize("run", FINISHED)
def test_a_run_gives_its_scores(run, kept):
    check_scores(package.load(kept / run, device="cpu"), run, kept)


@pytest.mark.parametrize("run", FINISHED)
def test_a_run_gives_its_metrics(run, kept, tmp_path):
    module = MODULES[run.split("/")[0]]
    on_cpu("eval", f"checkpoint={kept / run}", f"imports=[{module}]", f"run_dir={tmp_path}", "report=false")
    check_metrics(tmp_path, run)


@pytest.mark.parametrize(("run", "network"), [("e92f71e/pretrained", "dinov2"), ("e92f71e/sgdet", "owl")])
def test_a_run_takes_its_pretrained_network_from_another_folder(run, network, kept, copy_of, tmp_path):
    record = copy_of(run) / "run.json"
    record.write_text(record.read_text().replace(str(kept), str(tmp_path / "gone")))
    check_scores(package.load(record.parent, device="cpu", backbone=kept / "e92f71e" / network), run, kept)


def test_a_released_detector_gives_boxes_to_another_run(kept):
    detector = {"source": str(kept / "e92f71e/detector"), "max_boxes": 6}
    predictor = package.load(kept / "e92f71e/blind", device="cpu", detector=detector)
    for name, given in expected("e92f71e/inputs").items():
        pinned = expected("e92f71e/blind_detector")["scores"][f"{name} sgdet"]
        graph = predictor.predict(kept / "e92f71e" / given["image"])
        assert graph.labels.tolist() == pinned["labels"]
        assert graph.boxes.ravel().tolist() == pytest.approx(pinned["boxes"], abs=PIXELS)


@pytest.mark.parametrize("as_run", [True, False], ids=["run", "evaluation"])
@pytest.mark.parametrize("release", MODULES)
def test_a_released_evaluation_is_compared_with(release, as_run, kept, copy_of, tmp_path):
    other = copy_of(f"{release}/baseline")
    for name in () if as_run else ("run.json", "best.pt", "config.yaml"):
        (other / name).unlink()
    check_comparison(kept / release / "gpi_plus", other, f"{release}/baseline", tmp_path / "out")


def test_a_released_evaluation_of_detected_boxes_is_compared_with(kept, tmp_path):
    folder = kept / "e92f71e"
    check_comparison(folder / "gpi_inherited_detector", folder / "evaluation", "e92f71e/shared_detector", tmp_path)


def check_comparison(run, other, pinned_as, out):
    on_cpu("eval", f"checkpoint={run}", f"compare={other}", f"run_dir={out}", "report=false")
    metrics = read(out / "metrics.json")
    for task, pinned in expected(pinned_as)["metrics"].items():
        for key in ("R@50", "mR@50"):
            difference = metrics["comparison"][task]["differences"][key]["difference"]
            assert difference == pytest.approx(metrics[task][key] - pinned[key], abs=0.01), task


@pytest.mark.parametrize("run", ["3c22fb4/baseline", "e92f71e/baseline"])
def test_a_run_is_evaluated_into_its_own_folder_again(run, copy_of):
    folder = copy_of(run)
    on_cpu("eval", f"checkpoint={folder}", "report=false")
    check_metrics(folder, run)


def test_a_released_evaluation_is_replaced_with_its_exports(kept, copy_of):
    folder = copy_of("e92f71e/evaluation")
    (folder / "notes.txt").write_text("mine")
    on_cpu("eval", f"checkpoint={kept / 'e92f71e/relabel'}", f"run_dir={folder}", "report=false")
    check_metrics(folder, "e92f71e/relabel")
    assert not (folder / "sgdet.jsonl").exists() and (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("run", UNFINISHED)
def test_an_unfinished_run_goes_on_as_it_would_have(run, copy_of):
    folder = copy_of(run)
    assert "Resuming at step 4" in on_cpu("train", f"run_dir={folder}", "resume=true").err
    assert losses_of(folder) == pytest.approx(expected(run), rel=1e-3)
    if run.endswith("_average"):  # only validation reads the averaged weights
        assert losses_of(folder, "val") == pytest.approx(expected(f"{run}_val"), rel=1e-3)


@pytest.mark.parametrize("run", WITH_LAST_CHECKPOINT)
def test_a_finished_run_gives_its_val_metrics_and_trains_on(run, kept, copy_of):
    folder, store = copy_of(run), f"data.store={(kept / run).with_name('shapes.h5')}"
    on_cpu("eval", f"checkpoint={folder}", store, "split=val", "report=false")
    metrics, record = read(folder / "eval-val/metrics.json"), read(folder / "run.json")
    recorded = {key: value for key, value in record["val"].items() if "/" in key}
    assert {key: metrics[key.split("/")[0]][key.split("/")[1]] for key in recorded} == pytest.approx(recorded)
    assert package.load(folder).vocabulary.labels == tuple(record["vocabulary"]["labels"])
    assert "Resuming at step" in on_cpu("train", f"run_dir={folder}", store, "resume=true", "trainer.epochs=4").err


@pytest.mark.parametrize("baseline", ["3c22fb4/baseline", "e92f71e/shared_detector"])
def test_a_program_runs(baseline, kept, copy_of, tmp_path, monkeypatch, capsys, short_reports):
    program = str(kept / "programs" / baseline.split("/")[0] / "main.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)  # for the commands that it starts
    monkeypatch.setattr(sys, "argv", [program, str(copy_of(baseline))])
    runpy.run_path(program, run_name="__main__")
    assert capsys.readouterr().out.endswith("All done\n")


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(read(HERE / "3c22fb4/baseline/run.json") | {"version": 999}))
    assert "upgrade" in sgp("eval", f"checkpoint={tmp_path}", "logger=none", check=False).error
