"""What `rows=[...]` lists, and the name that each row gets in the table."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from sgp.api import config_merge
from sgp.errors import SgpError
from sgp.graph import Task
from sgp.identity import identity
from sgp.reporting.results_rows import split_row
from sgp.runs.run import Run, is_run


def named_rows(rows: Sequence[str]) -> dict[str, str]:
    """Each row's name, or "" if it has none. "Deep: motifs model.width=64,256" is two named rows."""
    names: dict[str, str] = {}
    for text in rows:
        name, _, row = text.rpartition(": ")
        model, overrides = split_row(row.strip())
        grid = [*map(_values, overrides)]
        for chosen in product(*grid):
            varied = [each for each, values in zip(chosen, grid, strict=True) if len(values) > 1]
            names[" ".join([model, *chosen])] = name and ", ".join([name, *varied])
    shown = Counter(name or row for row, name in ({"baseline": ""} | names).items())  # every table has that row
    if repeated := [name for name, count in shown.items() if count > 1]:
        raise SgpError(f"rows: two rows are named {repeated[0]}")
    return names


def _values(override: str) -> list[str]:
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:  # a path, which is quoted later
        return [override]
    key = override.partition("=")[0]
    return [f"{key}={value}" for value in parsed.sweep_string_iterator()] if parsed.is_sweep_override() else [override]


def is_path(row: str) -> bool:
    """As against the name of a model or an experiment."""
    name, _ = split_row(row)
    return "/" in name or name.endswith((".jsonl", ".json"))


def existing_rows(names: Mapping[str, str]) -> dict[str, list[Path]]:
    """Paths by the name of their row. Runs that differ only in their seed share one, as do a folder's task files."""
    given = {Path(row).expanduser(): name for row, name in names.items()}
    if absent := [path for path in given if not path.exists()]:
        raise SgpError(f"the row {absent[0]} does not exist")
    runs = {path: Run.open(path) for path, name in given.items() if not name and is_run(path)}
    settings, seeds = {path: _settings(run) for path, run in runs.items()}, Counter[object]()
    groups: dict[object, list[Path]] = defaultdict(list)
    for path, name in given.items():
        if path in runs:
            seeds[of_seed := (same := identity(settings[path]), runs[path].config()["seed"])] += 1
            groups[same, seeds[of_seed]].append(path)  # the same seed twice is no second sample
        else:
            groups[path.parent if task_in_name(path) and not name else (path,)].append(path)

    def name_of(paths: list[Path]) -> str:
        path = paths[0]
        if path not in runs:
            return given[path] or (path.parent if task_in_name(path) else path).resolve().name.removesuffix(".jsonl")
        own, model = settings[path], runs[path].model_name
        alike = [settings[other] for other, run in runs.items() if run.model_name == model]
        differing = [key for key in own if not key.endswith("_") and any(each.get(key) != own[key] for each in alike)]
        if not differing and len(paths) == 1:
            return model if path.resolve().name.isdigit() else path.resolve().name  # a multirun numbers its folders
        return " ".join([model, *(re.sub(r"\s", "", f"{key.removesuffix('.name')}={own[key]}") for key in differing)])

    found = [(name_of(paths), paths) for paths in groups.values()]
    counts = Counter(name for name, _ in found)
    return {name if counts[name] == 1 else str(paths[0]): paths for name, paths in found}


def _settings(run: Run) -> dict[str, Any]:
    """All that it was trained from but its seeds. A key that ends in _ is not for a name."""
    config, depends_on = run.config(), run.record.depends_on
    settings = {key: value for key, value in config_merge.recipe(config).items() if key.split(".")[-1] != "seed"}
    settings = {key + "_" * key.startswith(config_merge.FIRST_PHASES): value for key, value in settings.items()}
    settings["made_from_"] = run.record.store_fingerprint, depends_on.get("code")
    for key in config_merge.INIT_ONLY_KEYS:
        if (path := config.get(key)) and is_run(Path(path)) and Path(path).resolve() != run.path.resolve():
            settings |= {f"{key}.{name}": value for name, value in _settings(Run.open(Path(path))).items()}
        elif path:
            settings[key] = path
    return settings


def task_in_name(path: Path) -> Task | None:
    return next((task for task in Task if path.is_file() and path.stem == task), None)
