"""The manual's `sh` and `python` blocks are run, page by page, at a small size.

A block that names a file, in its first line or its title, is saved whole under that name. `console` blocks need
downloads or the user's own files.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from scripts import keys
from sgp.cli import COMMANDS
from tests.commands import ROOT, sgp

pytestmark = pytest.mark.usefixtures("short_reports")

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)(?: title=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)
RESULTS = {
    "preprocess": "*.h5",
    "train": "run.json",
    "eval": "metrics.json",
    "reproduce": "table.json",
    "predict": "graphs.jsonl",
    "export": "*",
    "review": "*.csv",
    "search": "*.csv",
}


def run_small(line):
    program, command, *overrides = shlex.split(line, comments=True)
    assert Path(program).name == "sgp", line
    if command == "preprocess":
        overrides += ["data.train=30", "data.val=6", "data.test=6"]
    if command in ("train", "reproduce"):
        overrides += ["trainer.epochs=1", *["trainer.sized_for=500"] * ("resume=true" not in overrides)]
    if command == "reproduce":
        overrides += ["report=false"]
    if command != "preprocess":
        overrides += ["logger=none"]
    return sgp(command, *overrides)


def check_command(line):
    """It writes its result, and prints what the page says that it does."""
    command, before = line.split()[1], {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    printed = run_small(line).out
    written = [path for path in Path().rglob(RESULTS[command]) if before.get(path) != path.stat().st_mtime_ns]
    assert written and all(path.stat().st_size for path in written), line
    if command == "train":
        assert all(json.loads(path.read_text())["finished"] for path in written), line
    if command in ("eval", "reproduce"):
        assert re.search(r"@\d+.*\d\.\d", printed, re.DOTALL), line
    if command == "reproduce":
        assert "Training" not in run_small(line).err


@pytest.fixture
def folder(shapes, baseline_run, gpi_run, tmp_path, monkeypatch):
    """What a reader has who followed the README."""
    shutil.copytree(shapes.parent, tmp_path / "data")
    for name, run in ("baseline", baseline_run), ("gpi", gpi_run):
        shutil.copytree(run, tmp_path / "runs" / name, ignore=shutil.ignore_patterns("eval-*", "*.npz"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_a_page_runs(page, folder):
    if page in (ROOT / "README.md", ROOT / "docs/extending.md"):
        for made in folder.iterdir():
            shutil.rmtree(made)
    for language, title, code in BLOCK.findall(page.read_text()):
        if name := title or "".join(re.findall(r"\A# (\S+\.py)\n", code)):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                check_command(line)


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.quick
def test_the_reference_of_keys_is_that_of_the_configs():
    assert keys.PAGE.read_text(encoding="utf-8") == keys.page(), "run python scripts/keys.py"


@pytest.mark.quick
@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_every_key_that_the_manual_gives_the_command(command):
    manual = "\n".join(page.read_text() for page in PAGES)
    calls = re.findall(rf"(?:sgp {command}|python {command}\.py)( [^`#\n]*)", manual)
    given = {key for call in calls for key in re.findall(r" '?([\w.]+)=", call)}
    text = sgp(command, "--help").out
    text += "".join(sgp(other, "--help").out for other in re.findall(r"`sgp (\w+) --help`", text))
    assert given and given <= {*re.findall(r"\w+(?:\.\w+)*", text)}


def test_make_demo_ends_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = subprocess.run(["make", "-ns", "-C", ROOT, "demo"], capture_output=True, text=True, check=True).stdout
    *_, table = (run_small(line).out for line in recipe.splitlines() if "bin/sgp " in line)
    assert all(word in table for word in ("PredCls", "SGCls", "SGDet", "R@20"))
    assert max(len(line) for line in table.partition("Wrote in")[0].splitlines()) <= 100
    rows = json.loads(Path("runs/demo/table.json").read_text())["models"]
    assert list(rows) == ["baseline", "gpi_linguistic"]
    assert all(f"{row['sgcls']['R@20']['mean']:.1f}" in table for row in rows.values())


def test_the_sweep_file_names_real_keys_and_a_logged_figure(folder):
    sweep = yaml.safe_load((ROOT / "sweep.yaml").read_text())
    values = [f"{key}={each.get('max') or each['values'][0]}" for key, each in sweep["parameters"].items()]
    run_small(" ".join([*sweep["command"][:-1], *values, "data.store=data/shapes.h5", "run_dir=swept"]))
    assert sweep["metric"]["name"].removeprefix("best/val/") in json.loads(Path("swept/run.json").read_text())["val"]
