import shutil

import pytest

from sgp.api import plan
from tests.commands import SMALL, sgp
from tests.training.stores import FROZEN, changed_store


@pytest.fixture
def short_default_parts(monkeypatch):
    """A default baseline takes none of the command's keys, so its own file is made to say 2 epochs and small sizes."""
    compose, own = plan.compose, ["trainer.epochs=2", "trainer.batch_size=6", "model.width=8"]
    monkeypatch.setattr(plan, "compose", lambda command, keys: compose(command, [*keys, *own]))


@pytest.fixture
def gpi(shapes, baseline_run):
    """The arguments of a quick training."""
    return ["train", f"data.store={shapes}", f"baseline={baseline_run}", "model=gpi_neighbor_attention", *SMALL]


@pytest.fixture(scope="session")
def _few(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    sizes = ["data.train=12", "data.val=6", "data.test=6"]
    sgp("preprocess", "data=shapes", *sizes, f"data.store={folder / 'few.h5'}", "report=false")
    sgp("train", f"data.store={folder / 'few.h5'}", *FROZEN, f"run_dir={folder / 'run'}")
    return folder


@pytest.fixture
def few(_few, tmp_path, monkeypatch):
    """Work in a folder with a store of its own, few.h5, its images, and a baseline on cached features, `run`."""
    shutil.copytree(_few / "few.images", tmp_path / "few.images")
    shutil.copytree(_few / "run", tmp_path / "run")
    changed_store(_few / "few.h5", tmp_path / "few.h5", lambda _, graph: graph, images=tmp_path / "few.images")
    monkeypatch.chdir(tmp_path)
    return tmp_path
