"""Logging: `metrics.jsonl`, and Weights & Biases."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sgp.errors import SgpError
from sgp.files import RUN_ADVICE, atomic, write_text, writing
from sgp.output_folder import refuse_link

if TYPE_CHECKING:
    import wandb
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

RUN_ID, STAGING = "WANDB_RUN_ID", "WANDB_DATA_DIR"
# Left to itself, W&B also sends the console, the script, git's state and diff, the packages and facts of the machine.
PRIVATE: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "host": "sgp",
    "x_save_requirements": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
}


@dataclass(frozen=True)
class LoggerSettings:
    name: Literal["wandb", "none"]
    project: str
    entity: str | None
    group: str | None = None
    images: bool = False
    weights: bool = False


class Logger:
    """A W&B run. Without one it is false, and its methods do nothing."""

    def __init__(self, run: "wandb.Run | None" = None, *, images: bool = False, weights: bool = False) -> None:
        self.run, self._images, self._weights = run, images, weights

    @classmethod
    @contextmanager
    def start(
        cls,
        settings: LoggerSettings,
        folder: Path,
        *,
        job: Literal["train", "eval"],
        group: str,
        config: dict[str, Any],
        run_id: str | None = None,
        active: bool = True,
    ) -> Iterator["Logger"]:
        """Files go to `folder/wandb`. Given the `run_id` of an earlier run, this one continues it."""
        if settings.name == "none" or not active:
            yield cls()
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        mode: Any = os.environ.get("WANDB_MODE") or ("online" if wandb.login(prompt=False, verify=False) else "offline")
        folder.mkdir(parents=True, exist_ok=True)
        for each in (folder / "wandb", *folder.glob("wandb/*run-*")):
            refuse_link(each)
        with ExitStack() as cleanup:
            if RUN_ID in os.environ:
                cleanup.callback(_leave_sweep)
            try:
                run = wandb.init(
                    project=settings.project,
                    entity=settings.entity,
                    dir=folder.resolve(),  # its service may have been started in another folder
                    id=_wandb_id(folder, run_id),
                    resume="allow" if run_id else None,
                    name=group if job == "train" else f"{group}-eval",
                    group=settings.group or group,
                    job_type=job,
                    config=config,
                    mode=mode,
                    settings=wandb.Settings(silent=True, **PRIVATE),
                )
            except wandb.Error as error:
                raise SgpError(f"W&B did not start ({error}): set WANDB_MODE=offline, or logger=none") from error
            cleanup.enter_context(run)
            if run.offline and STAGING not in os.environ:  # an artifact would wait for its upload in the home folder
                os.environ[STAGING] = str(Path(run.dir).parent)
                cleanup.callback(os.environ.pop, STAGING)
            where = f"offline; to upload, run: wandb sync {Path(run.dir).parent}" if run.offline else run.url
            log.info("W&B: %s", where)
            if job == "train":
                run.define_metric("*", step_metric="step")
            yield cls(run, images=settings.images, weights=settings.weights)

    def __bool__(self) -> bool:
        return self.run is not None

    def values(self, values: Mapping[str, Any], line: int | None = None) -> None:
        """`line` numbers W&B's history, so that the offline parts of a resumed run follow one another.

        W&B drops a row whose number goes back, as `line` does when training resumes from an earlier checkpoint.
        """
        if self.run:
            self.run.log(dict(values), step=max(line or 0, self.run.step), commit=True)

    def summary(self, values: Mapping[str, Any]) -> None:
        if self.run:
            self.run.summary.update(dict(values))

    def table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if self.run:
            import wandb

            self.run.log({name: wandb.Table(columns=list(columns), data=[list(row) for row in rows])})

    def figures(self, name: str, figures: Sequence["Figure"]) -> None:
        """Drawings of the user's images, which are sent only with `logger.images=true`."""
        if self.run and self._images and figures:
            import matplotlib.pyplot  # noqa: F401  W&B reads this module without importing it
            import wandb

            self.run.log({name: [wandb.Image(figure) for figure in figures]})

    def model(self, name: str, files: Sequence[Path]) -> None:
        """An artifact of the files that make a loadable run directory. It is sent only with `logger.weights=true`."""
        if self.run and self._weights:
            import wandb

            artifact = wandb.Artifact(name, type="model")
            for file in files:
                artifact.add_file(str(file))
            self.run.log_artifact(artifact, aliases=["best"])


def _wandb_id(folder: Path, run_id: str | None) -> str | None:
    """A sweep's agent names its run in the environment. That name is kept, so that the run is resumed under it."""
    if not run_id:
        return os.environ.get(RUN_ID)
    kept = refuse_link(folder / "wandb" / f"{run_id}.id")
    if RUN_ID in os.environ:
        write_text(kept, os.environ[RUN_ID])
    return kept.read_text(encoding="utf-8") if kept.is_file() else run_id


def _leave_sweep() -> None:
    """The agent's id and settings belong to one run, and not to those that this process starts after it."""
    import wandb

    for name in (RUN_ID, "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH"):
        os.environ.pop(name, None)
    wandb.teardown()  # it has remembered them


@dataclass(frozen=True)
class TrainingLog:
    """Each line goes to the file and to W&B. The processes that do not write have no `path`."""

    path: Path | None
    logger: Logger

    def keep(self, lines: int) -> None:
        """Drop what was logged after the checkpoint from which training goes on."""
        if self.path and self.path.exists():
            with writing(self.path, RUN_ADVICE), atomic(self.path) as scratch:
                scratch.write_bytes(b"".join(self.path.read_bytes().splitlines(keepends=True)[:lines]))

    def write(self, line: int, values: Mapping[str, float]) -> None:
        if self.path:
            with writing(self.path, RUN_ADVICE), self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(values) + "\n")
        self.logger.values(values, line)
