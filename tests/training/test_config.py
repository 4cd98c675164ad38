"""Paths are text, and every key is checked."""

import os
import shlex
import subprocess
import tomllib

import pytest
import torch
import yaml
from hydra._internal.core_plugins import basic_launcher
from packaging.specifiers import SpecifierSet

from sgp.api.config import command_line, compose, flat, overrides_of
from sgp.api.plan import new_job
from sgp.runs.runtime import Runtime
from tests.commands import ROOT, sgp
from tests.training.stores import evaluate, train

OWN_MODELS = """
from sgp.batch import Scores
from sgp.models.relations.baseline import Baseline

class Logits(Baseline):
    def forward(self, batch):
        scores = super().forward(batch)
        return Scores(scores.entities, scores.predicates + 3)
"""


@pytest.mark.parametrize("text", ["2026_10_01", "1e-3", "007", "true", "1.10", "a b (é)", "./out/"])
def test_a_path_is_the_text_that_was_typed(text):
    keys = ["run_dir", "data.store", "baseline", "backbone.source", "words.file"]
    config = dict(flat(compose("train", overrides_of([f"{key}={text}" for key in keys], {}))))
    assert [config[key] for key in keys] == [text] * len(keys)


def test_a_home_folder_and_a_number_are_paths_in_any_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    sizes = ["data.train=4", "data.val=2", "data.test=2", "report=false"]
    printed = sgp("preprocess", "data=shapes", "data.store=~/s.h5", *sizes).out
    advised = shlex.split(printed.splitlines()[-1].removeprefix("Next:"))
    sgp(*advised[1:], "trainer.epochs=0", "logger=none", "data.cache=~/cache", "run_dir=2026_10_01")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["2026_10_01", "home"]
    assert compose("preprocess", overrides_of([], {"data.root": 2024}))["data"]["root"] == "2024"


def test_a_comma_in_a_path_gets_a_hint_that_works(few):
    assert """'run_dir="a,b"'""" in train("run_dir=a,b", check=False).error
    train('run_dir="a,b"')
    advised = shlex.split(command_line("eval", {"checkpoint": "a,b"}))
    assert compose("eval", overrides_of(advised[2:], {}))["checkpoint"] == "a,b" and (few / "a,b/best.pt").exists()


@pytest.mark.parametrize(
    "override",
    [
        "+loss.class_weights=inverse",
        "++loss._target_=no.Such",
        "+optimizer.beta=0.9",
        "+words.width=3",
        "+data.root=here",
        "+logger.tags=a",
        "+epochs=3",
        "backbone.size=large",
    ],
)
def test_training_refuses_a_key_that_would_change_nothing(few, override):
    key, value = override.lstrip("+").split("=")
    error = train(override, "run_dir=new", check=False).error
    assert key.rpartition(".")[2] in error or value in error
    assert not (few / "new/run.json").exists() and not [*few.glob("few.cache/*.h5")]


@pytest.mark.parametrize("override", ["debias=5", "debias=-1", "+trainer.epochs=3"])
def test_evaluation_refuses_a_bad_key(few, override):
    assert override.lstrip("+").partition("=")[0] in evaluate(override, check=False).error


def test_a_model_that_returns_logits_is_stopped_and_keys_may_follow_the_config_folder(few, monkeypatch):
    monkeypatch.syspath_prepend(few)
    (few / "logit_models.py").write_text(OWN_MODELS)
    (few / "mine/model").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [baseline]\nmodel: {name: logits, _target_: logit_models.Logits}"
    (few / "mine/model/logits.yaml").write_text(text)
    error = train("--config-dir=mine", "model=logits", "imports=[logit_models]", "run_dir=new", check=False).error
    assert "log-probabilities, not logits" in error


def test_a_job_that_fails_in_a_launcher_s_worker_fails_the_command(few, monkeypatch):
    run_job = basic_launcher.run_job

    def in_another_process(**keys):
        """As under submitit, only the job's result comes back."""
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: 1)
            results.append(run_job(**keys))
        return results[-1]

    results = []
    monkeypatch.setattr(basic_launcher, "run_job", in_another_process)
    outcome = train("trainer.batch_size=0", "--multirun", check=False)
    assert [result.status.name for result in results] == ["FAILED"]
    assert outcome.status == 1 and "error: trainer.batch_size=0" in outcome.err


@pytest.mark.quick
def test_the_sweep_file_is_complete_and_names_real_keys(monkeypatch):
    sweep = yaml.safe_load((ROOT / "sweep.yaml").read_text())
    assert (ROOT / sweep["program"]).is_file() and sweep["project"]
    monkeypatch.setenv("WANDB_PROJECT", "the agent's")
    config = compose("train", [each for each in sweep["command"] if "=" in each])
    assert sweep["parameters"].keys() <= dict(flat(config)).keys()
    assert sweep["metric"]["name"] == f"best/val/{config['trainer']['monitor']}"
    assert config["logger"]["project"] == "the agent's"


@pytest.mark.parametrize("minor", [10, 11, 13, 14])
def test_make_and_pip_refuse_the_same_pythons(tmp_path, minor):
    supported = f"3.{minor}.0" in SpecifierSet(
        tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    )
    assert supported == (minor in (11, 13))
    python = tmp_path / "python"  # it runs the check as that version, and stops at making the environment
    check = f'exec python3 -c "import sys; sys.version_info = (3, {minor}); $2"'
    python.write_text(f'#!/bin/sh\n[ "$1" = -c ] && {check}\necho passed; exit 1\n')
    python.chmod(0o755)
    (tmp_path / "pyproject.toml").touch()
    command = ["make", "-s", "-f", ROOT / "Makefile", f"PYTHON={python}", ".venv/.installed"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ("passed" in done.stdout, f"3.11 to 3.13, not 3.{minor}" in done.stderr) == (supported, not supported)


def test_a_default_baseline_inherits_the_fast_paths_unless_it_trains_its_backbone(few):
    for keys, inherits in (["backbone.train=false"], True), ([], False):
        keys = ["data.store=few.h5", "backbone=tiny", "trainer.fixed_shapes=true", *keys]
        of_baseline, _ = new_job(compose("train", keys), keys, few / "new", Runtime(torch.device("cpu"))).recipes
        assert of_baseline.trainer.fixed_shapes == inherits


@pytest.mark.quick
def test_a_repeated_composition_is_a_fresh_copy_and_follows_the_environment_and_the_files(tmp_path, monkeypatch):
    compose("train", [])["trainer"].clear()
    monkeypatch.setenv("WANDB_PROJECT", "later")
    assert compose("train", [])["trainer"] and compose("train", [])["logger"]["project"] == "later"
    (tmp_path / "experiment").mkdir()
    for seed in (1, 2):
        (tmp_path / "experiment/mine.yaml").write_text(f"# @package _global_\nseed: {seed}")
        assert compose("train", overrides_of(["experiment=mine"], {"config_dir": tmp_path}))["seed"] == seed
