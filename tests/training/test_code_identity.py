"""What `identity` tells apart, and a run that knows the code that it was trained with."""

import importlib
import linecache
import re
import shutil
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sgp.identity import identity
from sgp.models.poolers import Pooler
from sgp.models.relations.baseline import Baseline
from sgp.models.relations.crf import CRF
from sgp.settings import find_class
from tests.commands import SMALL, sgp
from tests.training.run_files import metrics_of, weights_of

MODELS = """
from functools import cache

import my_parts
from my_parts import TABLE
from torch import nn

from sgp.models.relations.gpi import SceneGraphPredictor

SCALE = 2
SHIFTS = [0.5]
ACTIVATION = nn.ReLU
CALLS = []
width = 1

@cache
def offset():
    return 0.125

def helper(x):
    return SCALE * x + SHIFTS[0] + TABLE["a"] + offset()

class Parent(SceneGraphPredictor):
    depth = 3

class Mine(Parent):
    def forward(self, batch):
        width = my_parts.halved(helper(4))  # a comment
        CALLS.append((width, ACTIVATION()))
        return super().forward(batch)

class Other:
    size = 5
"""
PARTS = """
TABLE = {"a": 7}
UNUSED = 8

def halved(x):
    return x / 2
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the user's two modules with one change, and imports them as a new process would."""

    def forget():
        for name in ("my_models", "my_parts"):
            sys.modules.pop(name, None)
        linecache.clearcache()
        importlib.invalidate_caches()

    def write(old="", new=""):
        assert old in MODELS + PARTS
        for name, text in ("my_models", MODELS), ("my_parts", PARTS):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
        forget()
        return importlib.import_module("my_models").Mine

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    forget()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("helper(4)", "helper(5)", True),
        ("SCALE * x", "SCALE - x", True),
        ("SCALE = 2", "SCALE = 3", True),
        ("[0.5]", "[0.6]", True),
        ("nn.ReLU", "nn.GELU", True),
        ("0.125", "0.25", True),
        ("depth = 3", "depth = 4", True),
        ("x / 2", "x / 3", True),
        ('"a": 7', '"a": 6', True),
        ("a comment", "another", False),
        ("helper(4)", "\n            helper( 4 ),\n        ", False),
        ("size = 5", "size = 6", False),
        ("UNUSED = 8", "UNUSED = 9", False),
        ("width = 1", "width = 2", False),
        ("CALLS = []", "CALLS = []\nCALLS.append(1)", False),
    ],
)
def test_a_class_counts_with_all_that_it_uses_and_nothing_else(edit, old, new, counts):
    before = identity(edit())
    assert (identity(edit(old, new)) != before) == counts


@pytest.mark.quick
def test_a_library_in_another_environment_is_not_the_users_code(edit, monkeypatch):
    identities = []
    for change in ("", ""), ("x / 2", "x / 3"):
        model = edit(*change)
        monkeypatch.setattr(sys.modules["my_parts"], "__file__", "/base/lib/site-packages/my_parts.py")
        identities.append(identity(model))
    assert identities[0] == identities[1]


@pytest.mark.quick
def test_the_users_module_counts_even_with_the_name_of_a_standard_one(edit, monkeypatch):
    identities = []
    for change in ("", ""), ("x / 2", "x / 3"):
        model = edit(*change)
        monkeypatch.setattr(sys.modules["my_parts"], "__name__", "profile")
        identities.append(identity(model))
    assert identities[0] != identities[1]


@pytest.mark.quick
def test_a_stage_that_is_edited_in_a_checkout_gets_another_identity(tmp_path, monkeypatch):
    monkeypatch.setattr("sgp.models.__path__", [*sys.modules["sgp.models"].__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    identities = []
    for body in "width = 1", "width = 1  # a comment", "width = 20":
        (tmp_path / "mine.py").write_text(f"from sgp.models.poolers import Pooler\nclass Mine(Pooler):\n    {body}\n")
        importlib.invalidate_caches()
        identities.append(identity(find_class("sgp.models.mine.Mine", Pooler, "pooler")))
        del sys.modules["sgp.models.mine"]
    assert identities[0] == identities[1] != identities[2]


@dataclass
class Settings:
    width: int
    note: str = field(default="", compare=False)


@pytest.mark.quick
def test_settings_data_and_weights_count_by_their_content():
    values = np.arange(6, dtype=np.float32)
    assert identity({"a": 1, "b": [2]}, Settings(1, "x")) == identity({"b": (2,), "a": 1}, Settings(1, "y"))
    assert identity(values[::2]) == identity(values[::2].copy()) == identity(torch.tensor(values[::2]).requires_grad_())
    parts = [("ab", "c"), ("a", "bc"), (1,), ("1",), (None,), (), (Settings(1),), (Settings(2),), (Baseline,), (CRF,)]
    parts += [(values,), (values[::-1],), (values.reshape(2, 3),), (values.reshape(3, 2),), ({"weight": values},)]
    assert len({identity(*each) for each in parts}) == len(parts)
    with pytest.raises(TypeError, match="has no identity"):
        identity(object())


@pytest.mark.quick
def test_a_path_counts_by_its_files_and_not_by_its_place(tmp_path):
    (tmp_path / "a/inner").mkdir(parents=True)
    (tmp_path / "a/inner/file").write_text("one")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    (copy / ".hidden").touch()
    assert identity(copy) == identity(tmp_path / "a")
    (copy / "inner/file").write_text("other")
    assert identity(copy) != identity(tmp_path / "a")


OWN = ["data.store=few.h5", "imports=[my_models]"]
MINE = ["--config-dir=mine", "trainer.epochs=1", *SMALL, *OWN]
SCORE = ["eval", *OWN, "report=false", "logger=none"]


@pytest.fixture
def own_model(few, edit):
    (few / "mine/model").mkdir(parents=True)
    model = "defaults: [gpi_no_attention]\nmodel: {name: mine, _target_: my_models.Mine}"
    (few / "mine/model/mine.yaml").write_text(f"# @package _global_\n{model}")
    edit()


@pytest.mark.usefixtures("own_model")
def test_a_table_passes_off_no_row_whose_code_has_changed(few, edit):
    table = ["reproduce", *MINE, "backbone=none", "rows=[mine]", "report=false", "run_dir=table"]
    sgp(*table)
    edit("a comment", "another")
    assert sgp(*table).err.count("Skipped") == 2
    edit("SCALE = 2", "SCALE = 3")
    error = sgp(*table, check=False).error
    assert "the code of table/mine/seed-0 has changed" in error and "delete that run" in error
    shutil.rmtree("table/mine/seed-0")
    said = sgp(*table).err
    assert said.count("Skipped") == 1 and "Training mine" in said


@pytest.mark.usefixtures("own_model", "short_default_parts")
def test_a_run_refuses_changed_code_and_the_way_out_keeps_its_weights(few, edit):
    training = ["train", *MINE, "model=mine", "backbone=none"]
    sgp(*training, "run_dir=old")
    edit("size = 5", "size = 6")
    sgp(*SCORE, "checkpoint=old")
    edit("SCALE * x", "SCALE - x")
    for command in [*SCORE, "checkpoint=old"], ["train", *OWN, "run_dir=old", "resume=true", "trainer.epochs=2"]:
        error = sgp(*command, check=False).error
        assert "the code of my_models.Mine has changed" in error
    sgp(*training, *re.search("with (init_from=.*)", error)[1].split(), "run_dir=new")
    assert_close(weights_of(few / "new", "best"), weights_of(few / "old", "best"), atol=0, rtol=0)
    sgp(*SCORE, "checkpoint=new")
    assert metrics_of(few / "new")["predcls"] == metrics_of(few / "old")["predcls"]


@pytest.mark.usefixtures("own_model")
def test_an_existing_run_of_the_user_s_model_is_a_row(few):
    sgp("train", *MINE, "model=mine", "baseline=run", "run_dir=theirs")
    del sys.modules["my_models"]
    table = ["reproduce", "data.store=few.h5", "rows=[./theirs]", "report=false", "logger=none", "run_dir=table"]
    assert "imports=[my_models]" in sgp(*table, check=False).error
    assert "theirs" in sgp(*table, "imports=[my_models]").out
