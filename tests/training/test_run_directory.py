"""A command owns its output, and a run is data."""

import errno
import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from sgp.evaluation.destination import evaluation_folder
from sgp.runs.run import FILES, run_folder
from sgp.training.step import Step
from tests.commands import sgp
from tests.training.stores import evaluate, train
from tests.wandb_files import offline_runs

RESUME = ["train", "run_dir=run", "resume=true", "data.store=few.h5", "trainer.epochs=2"]


def edit(path, change):
    load, dump = (json.loads, json.dumps) if path.suffix == ".json" else (yaml.safe_load, yaml.safe_dump)
    change(content := load(path.read_text()))
    path.write_text(dump(content))


def test_a_run_without_last_pt_is_not_resumed_over_its_best(few):
    (few / "run/last.pt").unlink()
    before = (few / "run/best.pt").read_bytes()
    assert "init_from=run" in sgp(*RESUME, check=False).error
    assert (few / "run/best.pt").read_bytes() == before


@pytest.mark.parametrize("name", FILES)
def test_training_replaces_no_file_of_the_user_s(few, name):
    (few / name).write_text('{"mine": 1}')
    assert name in train("run_dir=.", check=False).error
    assert (few / name).read_text() == '{"mine": 1}'


def test_a_run_that_crashed_before_its_first_step_does_not_block_its_retry(few, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Step, "__call__", lambda *_: 1 / 0)
        train("run_dir=new")
    assert (few / "new/best.pt").exists() and "Finished" in train("run_dir=new").err


def test_a_second_job_in_one_folder_is_refused_but_a_training_run_can_be_evaluated(few):
    with run_folder(few / "run").claim():
        assert "another process" in sgp(*RESUME, check=False).error
        evaluate()
    with evaluation_folder(few / "run").claim():
        assert "another process" in evaluate(check=False).error


def test_a_run_steers_no_import_path_or_account(few, monkeypatch):
    def hostile(config):
        config["imports"], config["run_dir"] = ["run.helper"], "elsewhere"
        config["data"]["cache"] = str(few / "elsewhere")
        config["logger"] |= {"name": "wandb", "entity": "strangers"}
        config["trainer"] |= {"device": "cuda:7", "cache_gb": 1e9}
        config["backbone"]["name"] = "../elsewhere"

    edit(few / "run/config.yaml", hostile)
    (few / "run/helper.py").write_text("open('executed', 'w')")
    sgp(*RESUME)
    sgp("train", "data.store=few.h5", "init_from=run", "trainer.epochs=0", "logger=none", "run_dir=tuned")
    evaluate()
    assert not (few / "executed").exists() and not [*few.rglob("*elsewhere*")]
    assert [run.entity for run in offline_runs(few / "run")] == [""]


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record.update(id="../../elsewhere"),
        lambda record: record["network"]["relation_model"].update(name="../../run/config"),
        lambda record: record["network"]["backbone"].update(name="../elsewhere"),
        lambda record: record["network"]["relation_model"].update(target="run.helper.Model"),
    ],
)
def test_a_record_that_names_a_path_or_a_module_is_refused(few, change):
    (few / "run/helper.py").write_text("open('executed', 'w')")
    edit(few / "run/run.json", change)
    assert evaluate(check=False).error and not (few / "executed").exists()


@pytest.mark.parametrize(
    ("link", "command"),
    [
        ("metrics.jsonl", RESUME),
        (".training.lock", RESUME),
        ("wandb", [*RESUME, "logger=wandb"]),
        ("eval-val", ["eval", "checkpoint=run", "data.store=few.h5", "split=val", "logger=none"]),
        ("few.cache", ["eval", "checkpoint=run", "logger=none"]),
    ],
)
def test_nothing_is_written_through_a_link_in_a_run(few, link, command):
    (few / "outside").mkdir()
    (few / "outside/file").write_text("mine")
    shutil.copy("few.h5", "run")
    edit(few / "run/run.json", lambda record: record.update(store="run/few.h5"))
    (few / "run" / link).unlink(missing_ok=True)
    (few / "run" / link).symlink_to(few / ("outside/file" if link.endswith(("jsonl", "lock")) else "outside"))
    assert "symbolic link" in sgp(*command, check=False).error
    assert [file.read_text() for file in (few / "outside").iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "last.pt"])
@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: data[:-600] + bytes(512) + data[-88:]])
def test_a_damaged_run_file_is_named_in_one_line(few, name, damage):
    (few / "run" / name).write_bytes(damage((few / "run" / name).read_bytes()))
    assert name in sgp(*RESUME, check=False).error


@contextmanager
def files_up_to(size):
    """Longer writes fail, as on a full disk."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_names_the_key_and_costs_no_checkpoint(few, capsys):
    before = (few / "run/last.pt").read_bytes()
    with capsys.disabled(), files_up_to(10_000):
        in_cache = sgp(*RESUME, check=False)
    train("trainer.epochs=0", "run_dir=caches")
    with capsys.disabled(), files_up_to(10_000):
        in_run = sgp(*RESUME, check=False)
    assert "data.cache=DIR" in in_cache.error and "run_dir" in in_run.error and ".pt" in in_run.error
    assert (few / "run/last.pt").read_bytes() == before
    assert "Resuming at step 1" in sgp(*RESUME).err


def make_read_only(folder, monkeypatch):
    """Permissions do not stop root, so the calls that create a file are refused here."""

    def refusing(call, creates):
        def refuse(path, *arguments, **keys):
            if Path(path).resolve().is_relative_to(folder) and creates(Path(path), *arguments):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return call(path, *arguments, **keys)

        return refuse

    monkeypatch.setattr(os, "mkdir", refusing(os.mkdir, lambda path, *_: not path.exists()))
    monkeypatch.setattr(os, "open", refusing(os.open, lambda _, flags, *__: flags & (os.O_CREAT | os.O_RDWR)))
    monkeypatch.setattr(Path, "open", refusing(Path.open, lambda _, mode="r", *__: mode not in ("r", "rb")))


def test_a_read_only_folder_names_the_key_that_helps(few, monkeypatch):
    make_read_only(few / "run", monkeypatch)
    make_read_only(few / "few.cache", monkeypatch)
    assert "run_dir" in evaluate(check=False).error
    assert "run_dir" in train("run_dir=run/inside", check=False).error
    assert "data.cache=DIR" in evaluate("run_dir=out", check=False).error
    evaluate("run_dir=out", "data.cache=mine")


def test_a_second_user_reuses_a_finished_default_baseline_without_writing(few, short_default_parts, monkeypatch):
    arguments = ["train", "data.store=few.h5", "model=gpi_no_attention", "backbone=none", "logger=none"]
    arguments += ["trainer.epochs=0", "model.width=8"]
    sgp(*arguments, "run_dir=first")
    make_read_only(few / "few.cache", monkeypatch)
    assert "Reusing the store's default baseline" in sgp(*arguments, "run_dir=second").err
