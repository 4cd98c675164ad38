"""What W&B is given, as read back from the real client's offline files."""

import socket
import subprocess
import sys

import pytest
import wandb
from matplotlib.figure import Figure

from sgp.api.config import compose
from sgp.settings import typed
from sgp.training.logger import Logger, LoggerSettings
from tests.wandb_files import offline_runs

SETTINGS = LoggerSettings("wandb", "tests", None)


@pytest.fixture(autouse=True)
def new_session(tmp_path, monkeypatch):
    """W&B reads its environment once a session."""
    monkeypatch.chdir(tmp_path)
    wandb.teardown()
    yield
    wandb.teardown()


def start(folder, settings=SETTINGS, job="train", run_id="own"):
    return Logger.start(settings, folder, job=job, group="group", config={"seed": 3}, run_id=run_id)


@pytest.mark.parametrize("asked", [None, "images", "weights"])
def test_only_metrics_and_settings_are_sent_unasked(tmp_path, monkeypatch, asked):
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "/secret-project.git"], check=True)
    monkeypatch.setenv("WANDB_SAVE_CODE", "true")  # as an account's default may be
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    (tmp_path / "best.pt").write_text("weights")
    config = compose("train", [f"logger.{asked}=true"] if asked else [])
    with start(tmp_path, typed(LoggerSettings, config["logger"], "logger")) as logger:
        logger.values({"loss": 1})
        logger.figures("examples", [Figure((1, 1))])
        logger.model("model", [tmp_path / "best.pt"])
    (run,) = offline_runs(tmp_path)
    assert (run.history[0]["loss"], run.config["seed"]) == (1, 3)
    assert run.artifacts == ({"model": ["best.pt"]} if asked == "weights" else {})
    assert len([*run.folder.glob("artifacts/staging/*")]) == (asked == "weights")
    files = [path.suffix for path in (run.folder / "files").rglob("*") if path.is_file()]
    assert files == ([".png"] if asked == "images" else [])
    records = next(run.folder.glob("*.wandb")).read_bytes()
    assert not [text for text in ("secret-", sys.executable) if text.encode() in records]


def test_a_sweeps_id_is_its_first_runs_alone_and_that_run_resumes_under_it(tmp_path, monkeypatch):
    (tmp_path / "trial.yaml").write_text("wandb_version: 1\nrate:\n  value: 0.5\n")
    for name, value in {"RUN_ID": "trial", "SWEEP_ID": "sweep", "SWEEP_PARAM_PATH": "trial.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for folder, job, run_id in (
        ("a", "train", "one"),
        ("b", "train", "two"),
        ("c", "eval", None),
        ("a", "train", "one"),
    ):
        with start(tmp_path / folder, job=job, run_id=run_id) as logger:
            logger.values({"loss": 1})
    (first, resumed), (second,), (evaluation,) = (offline_runs(tmp_path / folder) for folder in "abc")
    assert (first.id, first.sweep, first.config["rate"], resumed.id) == ("trial", "sweep", 0.5, "trial")
    assert second.id == "two" and evaluation.id not in ("trial", "one", "two")
    assert [(run.sweep, "rate" in run.config) for run in (second, evaluation)] == [("", False)] * 2


def test_no_row_is_dropped_when_the_line_goes_back(tmp_path):
    with start(tmp_path) as logger:
        for loss, line in enumerate([5, 6, 0, 1, 20]):
            logger.values({"loss": loss}, line)
    (run,) = offline_runs(tmp_path)
    assert [(row["loss"], row["_step"]) for row in run.history] == [*enumerate([5, 6, 7, 8, 20])]
