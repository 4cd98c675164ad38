"""What all commands share."""

import re

import pytest

import sgp as package
from sgp.api.config import compose, flat
from sgp.cli import COMMANDS
from tests.commands import sgp


@pytest.mark.parametrize("command", ["preprocess", "train", "eval", "predict"])
def test_help_is_short_and_explains_real_keys(command):
    text = sgp(command, "--help").out
    assert len(text.splitlines()) < 40 and "http" not in text
    config = compose(command, ["data=label_studio", "data.root=export.json"] * (command == "preprocess"))
    keys = {part for key, _ in [*flat(compose(command, [])), *flat(config)] for part in (key, key.partition(".")[0])}
    assert {*re.findall(r"^  ([\w.]+)=", text, re.MULTILINE)} <= keys


@pytest.mark.quick
def test_the_version_and_every_command_are_named():
    assert sgp("--version").out == f"sgp {package.__version__}\n"
    assert all(command in sgp("--help").out for command in COMMANDS)


def test_python_takes_texts_keywords_and_earlier_results(tmp_path):
    sizes = {"train": 8, "val": 2, "test": 2}
    store = package.preprocess("data=shapes", data={"store": tmp_path / "a, b's.h5", **sizes}, report=False)
    run = package.train(data={"store": store}, model="frequency", logger="none", run_dir=tmp_path / "2026_10")
    metrics = package.evaluate("split=val", checkpoint=run, report=False, logger="none")
    assert run.path == tmp_path / "2026_10" and metrics["predcls"]["R@50"] == run.record.val["predcls/R@50"]
    with pytest.raises(package.SgpError, match="did you mean epochs"):
        package.train(trainer={"epoch": 1})
