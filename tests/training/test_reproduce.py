import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from sgp.api.config import CONFIGS, compose
from sgp.api.table_rows import named_rows
from sgp.data.store import Store, write_store
from sgp.graph import Task
from sgp.runs.run import Run
from tests.commands import SMALL, sgp
from tests.evaluation.commands import evaluate, metrics, write_graphs
from tests.training.run_files import record_of
from tests.training.stores import train
from tests.wandb_files import offline_runs

TABLE = ["reproduce", "data.store=few.h5", "trainer.epochs=1", "report=false", *SMALL]
FROZEN_TINY = ["backbone=tiny", "backbone.train=false", "backbone.size=32"]
BASELINE_ALONE = [*TABLE, *FROZEN_TINY, "rows=[]"]


@pytest.mark.quick
def test_every_model_is_a_row():
    names = {file.stem for file in (CONFIGS / "model").iterdir()}
    rows = [row for keys in ([], ["experiment=paper"]) for row in compose("reproduce", keys)["rows"]]
    assert {name for name in names if not name.endswith("detector")} == {"baseline", *rows}


def test_rows_share_a_baseline_and_what_is_finished_is_skipped(few, tmp_path):
    arguments = [*TABLE, *FROZEN_TINY, "metrics=[AP]", "rows=[topics,gpi_no_attention]", f"run_dir={tmp_path}"]
    sgp(*arguments, "seeds=[0]")
    first = record_of(tmp_path / "topics/seed-0")["finished"]
    second = sgp(*arguments, "seeds=[0,1]")
    assert second.err.count("Skipped") == 3 and second.err.count("Training") == 3
    assert record_of(tmp_path / "topics/seed-0")["finished"] == first
    assert f"baseline: {tmp_path / 'baseline/seed-1'}" in (tmp_path / "topics/seed-1/config.yaml").read_text()

    seeds = [
        json.loads((tmp_path / f"topics/seed-{seed}/metrics.json").read_text())["predcls"]["AP"] for seed in (0, 1)
    ]
    cell = json.loads((tmp_path / "table.json").read_text())["models"]["topics"]["predcls"]["AP"]
    assert cell["mean"] == pytest.approx(sum(seeds) / 2) and seeds[0] != seeds[1]
    assert f"{cell['mean']:.1f} ± {cell['std']:.1f}" in second.out
    assert "trainer.epochs=1, not 2" in sgp(*arguments, "trainer.epochs=2", check=False).error

    shutil.rmtree(tmp_path / "baseline")
    error = sgp(*arguments, "model.label_width=4", check=False).error
    assert f"the baseline of {tmp_path / 'topics/seed-0'} has changed" in error


def test_a_store_without_pixels_leaves_sgcls_empty(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = Store.open(shapes)
    write_store(tmp_path / "bare.h5", store.vocabulary, store.splits, replace(store.origin, title="Bare"))
    sgp("reproduce", "data.store=bare.h5", "rows=[frequency]", "trainer.epochs=1", "split=val", "report=false", *SMALL)
    table = json.loads((tmp_path / "runs/reproduce/bare-none/val/table.json").read_text())
    assert table["protocol"]["split"] == "val"
    assert [set(row) & set(Task) for row in table["models"].values()] == [{"predcls"}] * 2


def test_a_trained_row_is_scored_at_each_debias_once(shapes, tmp_path):
    arguments = ["reproduce", f"data.store={shapes}", "backbone=none", "rows=[]", "trainer.epochs=1", *SMALL]
    arguments += ["report=false", "debias=[0,1]", "metrics=[mR@20,AP]", f"run_dir={tmp_path}"]
    printed = sgp(*arguments).out
    [row] = [line for line in printed.splitlines() if line.startswith("Baseline, debias=1")]
    expected = metrics(tmp_path / "baseline/seed-0/eval-test-debias-1")["predcls"]
    assert row.split()[2:4] == [f"{expected[name]:.1f}" for name in ("mR@20", "AP")]
    assert expected != metrics(tmp_path / "baseline/seed-0")["predcls"]
    assert sgp(*arguments).err.count("Skipped") == 2


def test_a_row_has_keys_of_its_own_which_win_over_the_commands(shapes, tmp_path):
    row = "baseline loss=focal model.width=8 trainer.monitor=predcls/mR@50"
    arguments = ["reproduce", f"data.store={shapes}", "backbone=none", "trainer.epochs=1", *SMALL, "report=false"]
    sgp(*arguments, f'rows=["{row}"]', f"run_dir={tmp_path}")
    plain, own = (Run.open(path).config() for path in sorted(tmp_path.glob("*/seed-0")))
    assert (plain["model"]["width"], own["model"]["width"]) == (32, 8)
    assert "gamma" not in plain["loss"] and own["loss"]["gamma"] == 2
    assert own["loss"]["no_relation_weight"] == plain["loss"]["no_relation_weight"]
    assert own["trainer"]["monitor"] == "predcls/mR@50"
    table = json.loads((tmp_path / "table.json").read_text())
    assert table["baseline"] == "baseline" and table["models"][row]["predcls"]["R@50"]["minus_baseline"]
    assert "Baseline, loss=focal, model.width=8" in (tmp_path / "table.md").read_text()


@pytest.mark.quick
def test_a_row_may_have_a_name_and_several_values_of_a_key():
    rows = ["crf", "Wide: lu model.width=8,16 trainer.stages=[pooler,relation_model]", "Mine: runs/a b"]
    stages = "trainer.stages=[pooler,relation_model]"
    assert named_rows(rows) == {
        "crf": "",
        f"lu model.width=8 {stages}": "Wide, model.width=8",
        f"lu model.width=16 {stages}": "Wide, model.width=16",
        "runs/a b": "Mine",
    }


def test_an_ablation_has_its_reference_and_one_wandb_group_and_its_runs_pool_again_by_path(few):
    table = [*TABLE, "backbone=none", "logger=wandb", "seeds=[0,1]", 'rows=["Narrow: baseline model.label_width=4"]']
    assert "The reference is Narrow" in " ".join(sgp(*table, "reference=Narrow", "run_dir=t").out.split())
    first = json.loads((few / "t/table.json").read_text())
    assert first["baseline"] == "Narrow" and first["models"]["baseline"]["predcls"]["R@50"]["minus_baseline"]
    assert len(set(re.findall(r"\\label\{tab:[a-z0-9-]+\}", (few / "t/table.tex").read_text()))) == 2

    runs = sorted(few.glob("t/*/seed-*"))
    logged = [each for run in runs for each in offline_runs(run)]
    assert len(logged) == 8 and len({each.group for each in logged}) == 1
    assert any("test/predcls/table" in key for row in logged[-1].history for key in row)

    sgp(
        "reproduce",
        "data.store=few.h5",
        f"rows={[*map(str, runs)]}",
        "report=false",
        "logger=none",
        "run_dir=again",
    )
    again = json.loads((few / "again/table.json").read_text())["models"]
    assert [*again] == ["baseline model.label_width=64", "baseline model.label_width=4"]
    assert [row["predcls"]["AP"]["seeds"] for row in again.values()] == [
        row["predcls"]["AP"]["seeds"] for row in first["models"].values()
    ]


def test_existing_runs_and_files_are_rows_and_nothing_is_trained(shapes, baseline_run, tmp_path):
    perfect = write_graphs(tmp_path / "theirs.jsonl", Store.open(shapes).split("test"))
    evaluate(f"checkpoint={baseline_run}", "task=sgcls", "export=true", out=tmp_path / "saved")
    before = sorted(baseline_run.rglob("*"))
    rows = f"rows=[{baseline_run},{perfect},{tmp_path}/saved,{tmp_path}/saved/sgcls.jsonl]"
    options = ["task=sgcls", "report=false", "logger=none", f"run_dir={tmp_path / 'out'}"]
    assert "Training" not in sgp("reproduce", f"data.store={shapes}", rows, *options).err
    assert sorted(baseline_run.rglob("*")) == before

    table = json.loads((tmp_path / "out/table.json").read_text())
    recall = metrics(tmp_path / "saved")["sgcls"]["ng-R@100"]
    assert [row["sgcls"]["ng-R@100"]["mean"] for row in table["models"].values()] == [recall, 100, recall, recall]
    assert table["baseline"] == "baseline" and table["models"]["baseline"]["parameters"] > 0
    assert table["models"]["theirs"]["sgcls"]["ng-R@100"]["minus_baseline"]["difference"] == pytest.approx(100 - recall)


def test_a_row_is_finished_only_from_the_same_first_weights_wherever_they_lie(few):
    sgp(*BASELINE_ALONE, "run_dir=plain")
    assert "init_from=None, not run" in sgp(*BASELINE_ALONE, "run_dir=plain", "init_from=run", check=False).error

    tuned = [*BASELINE_ALONE, "run_dir=tuned"]
    sgp(*tuned, "init_from=run")
    (few / "run").rename("moved")
    repeated = sgp(*tuned, "init_from=moved").err
    assert "Skipped" in repeated and "Training" not in repeated
    assert "init_from=run, not None" in sgp(*tuned, check=False).error
    train("seed=1", "run_dir=run")
    assert "the init_from of tuned/baseline/seed-0 has changed" in sgp(*tuned, "init_from=run", check=False).error


def test_a_row_is_not_finished_once_its_detector_was_replaced(few):
    table = [*TABLE, "rows=[]", "detector.source=found", "detector.max_boxes=4", "task=sgdet", "run_dir=table"]
    train("model=detector", "run_dir=found")
    sgp(*table)
    repeated = sgp(*table).err
    assert "Skipped" in repeated and "Training" not in repeated
    shutil.rmtree("found")
    train("model=detector", "seed=1", "run_dir=found")
    assert "the detector.source of table/baseline/seed-0 has changed" in sgp(*table, check=False).error


def test_other_rows_and_other_experiments_get_tables_of_their_own(few):
    def tables():
        return {
            file.parent.relative_to(few): [*json.loads(file.read_text())["models"]] for file in few.rglob("table.json")
        }

    table, folder = [*TABLE, "backbone=none"], Path("runs/reproduce/few-none")
    sgp(*table, "rows=[frequency,crf]")
    first = tables()
    sgp(*table, "rows=[gpi_no_attention]")
    assert tables().items() >= first.items() and [*first] == [folder]
    assert sorted(tables().values()) == [["baseline", "frequency", "crf"], ["baseline", "gpi_no_attention"]]

    (few / "mine/experiment").mkdir(parents=True)
    for name, decay in ("a", 0.2), ("b", 0.3):
        (few / f"mine/experiment/{name}.yaml").write_text(f"# @package _global_\ntrainer: {{weight_decay: {decay}}}")
        sgp(*table, "--config-dir=mine", f"experiment={name}", "rows=[]")
        assert tables()[own := Path(f"{folder}-{name}")] == ["baseline"]
        assert Run.open(own / "baseline/seed-0").config()["trainer"]["weight_decay"] == decay
    assert len(tables()) == 4


@pytest.mark.parametrize(
    ("override", "word"),
    [
        ("rows=[gpi]", "gpi_plus"),
        ("seed=1", "seeds="),
        ('rows=["lu model.widht=3"]', "did you mean width"),
        ('rows=["lu data.store=other.h5"]', "cannot be set for one row"),
        ("seeds=[]", "seeds"),
        ("reference=motifs", "the rows are: baseline; crf; lu"),
        ('rows=["baseline: lu"]', "two rows are named baseline"),
        ("model.widht=3", "none of these"),
        ("metrics=[R@5]", "the choices are: R@20"),
        ("task=sgen", "sgdet"),
        ("debias=[]", "debias"),
        ("rows=[crf,runs/nowhere]", "runs/nowhere does not exist"),
        (f"rows=[crf,{CONFIGS}/eval.yaml]", "needs a task"),
        (f"rows=[crf,{CONFIGS}]", "neither a run nor"),
    ],
)
def test_a_mistake_is_refused_before_any_training(shapes, tmp_path, override, word):
    keys = [f"data.store={shapes}", "rows=[crf,lu]", override, f"run_dir={tmp_path}"]
    assert word in sgp("reproduce", *keys, check=False).error
    assert not list(tmp_path.iterdir())
