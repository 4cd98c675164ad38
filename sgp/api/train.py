"""`sgp train`: begin a run, or go on with one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sgp.api import config_merge
from sgp.api.config import Config
from sgp.api.plan import new_job, resumed_job, with_local_copy
from sgp.api.shared import check_cache, import_modules
from sgp.errors import SgpError
from sgp.runs.run import Run, known_runs, new_run_path
from sgp.runs.runtime import Runtime
from sgp.settings import typed
from sgp.training.job import check_unused, fit


def train(config: Config, overrides: Sequence[str]) -> Run:
    """`config` was composed from `overrides`, which tell what the user chose from what is only a default."""
    import_modules(config)
    runtime, resume = Runtime.configured(config["trainer"]), typed(bool, config["resume"], "resume")
    path = runtime.on_main(lambda: _run_path(config, resume))
    if resume and runtime.on_main((path / "last.pt").exists):
        return resume_run(Run.open(path), config, overrides)
    runtime.on_main(lambda: check_unused(path, resume))
    return fit(new_job(config, overrides, path, runtime), runtime)


def resume_run(run: Run, config: Config, overrides: Sequence[str]) -> Run:
    chosen = config_merge.chosen_keys(overrides)
    run = with_local_copy(run, config, chosen)
    config = config_merge.resumed(run, config, chosen)
    job, runtime = resumed_job(run, config), Runtime.configured(config["trainer"])
    check_cache(run, job.store)
    if runtime.precision == "auto" and run.record.bf16 is False:
        runtime = replace(runtime, bf16=False)
    return fit(job, runtime)


def _run_path(config: Config, resume: bool) -> Path:
    if config["run_dir"] is not None:
        return Path(str(config["run_dir"]))
    if not resume:
        return new_run_path(config["model"]["name"])
    if unfinished := [run.path for run in known_runs() if not run.record.finished]:
        return max(unfinished, key=lambda path: path.stat().st_mtime)
    raise SgpError("resume=true, but there is no unfinished run in runs/: set run_dir=RUN")
