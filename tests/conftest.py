import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.commands import SMALL, sgp
from tests.quick_hydra import remember_configs

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
remember_configs()


def pytest_collection_finish():
    """Otherwise the garbage collector walks through all of torch, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def samples():
    """The folder of real samples, which are not part of the project."""
    if not os.environ.get("SGP_SAMPLES"):
        pytest.skip("SGP_SAMPLES is not set")
    return Path(os.environ["SGP_SAMPLES"]).resolve()


@pytest.fixture
def short_reports(monkeypatch):
    """Drawing its example images takes most of a report's time."""
    monkeypatch.setattr("sgp.evaluation.examples.EXAMPLES", 1)
    monkeypatch.setattr("sgp.evaluation.examples.WORST", 1)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The path of a small generated store."""
    store = tmp_path_factory.mktemp("shapes") / "shapes.h5"
    sgp(
        "preprocess",
        "data=shapes",
        f"data.store={store}",
        "data.train=60",
        "data.val=12",
        "data.test=20",
        "report=false",
    )
    return store


@pytest.fixture(scope="session")
def baseline_run(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "baseline"
    options = ["model=baseline", "backbone=tiny", "trainer.epochs=8", "trainer.batch_size=8", "logger=none"]
    sgp("train", f"data.store={shapes}", *options, f"run_dir={run}")
    return run


@pytest.fixture(scope="session")
def gpi_run(shapes, baseline_run, tmp_path_factory):
    """One whose best checkpoint is a trained one, not the identity."""
    run = tmp_path_factory.mktemp("runs") / "gpi"
    options = [*SMALL, "trainer.epochs=6", "trainer.batch_size=4", "trainer.learning_rate=0.005"]
    sgp("train", f"data.store={shapes}", f"baseline={baseline_run}", *options, f"run_dir={run}")
    assert json.loads((run / "run.json").read_text())["best_epoch"] > 0
    return run
