"""Logging: `metrics.jsonl`, and Weights & Biases."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sgp.errors import SgpError
from sgp.files import RUN_ADVICE, atomic, writing
from sgp.output_folder import refuse_link

if TYPE_CHECKING:
    import wandb
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

STAGING = "WANDB_DATA_DIR"


@dataclass(frozen=True)
class LoggerSettings:
    name: Literal["wandb", "none"]
    project: str
    entity: str | None


class Logger:
    """A W&B run. Without one it is false, and its methods do nothing."""

    def __init__(self, run: "wandb.Run | None" = None) -> None:
        self.run = run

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
        import wandb

        mode: Any = os.environ.get("WANDB_MODE") or ("online" if wandb.login(prompt=False, verify=False) else "offline")
        folder.mkdir(parents=True, exist_ok=True)
        for each in (folder / "wandb", *folder.glob("wandb/*run-*")):
            refuse_link(each)
        try:
            run = wandb.init(
                project=settings.project,
                entity=settings.entity,
                dir=folder.resolve(),  # its service may have been started in another folder
                id=os.environ.get("WANDB_RUN_ID") or run_id,  # a sweep's agent names the run
                resume="allow" if run_id else None,
                name=group if job == "train" else f"{group}-eval",
                group=group,
                job_type=job,
                config=config,
                mode=mode,
                settings=wandb.Settings(console="off", silent=True),
            )
        except wandb.Error as error:
            raise SgpError(f"W&B did not start ({error}): set WANDB_MODE=offline, or logger=none") from error
        log.info("W&B: %s", f"offline; to upload, run: wandb sync {Path(run.dir).parent}" if run.offline else run.url)
        with run:
            if job == "train":
                run.define_metric("*", step_metric="step")
            yield cls(run)

    def __bool__(self) -> bool:
        return self.run is not None

    def values(self, values: Mapping[str, Any], line: int | None = None) -> None:
        """`line` numbers W&B's history, so that the parts of a resumed run follow one another."""
        if self.run:
            self.run.log(dict(values), step=line, commit=True)

    def summary(self, values: Mapping[str, Any]) -> None:
        if self.run:
            self.run.summary.update(dict(values))

    def table(self, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        if self.run:
            import wandb

            self.run.log({name: wandb.Table(columns=list(columns), data=[list(row) for row in rows])})

    def figures(self, name: str, figures: Sequence["Figure"]) -> None:
        if self.run and figures:
            import matplotlib.pyplot  # noqa: F401  W&B reads this module without importing it
            import wandb

            self.run.log({name: [wandb.Image(figure) for figure in figures]})

    def model(self, name: str, files: Sequence[Path]) -> None:
        """An artifact of the files that make a loadable run directory."""
        if self.run:
            import wandb

            artifact = wandb.Artifact(name, type="model")
            with _staging_in(Path(self.run.dir).parent) if self.run.offline else nullcontext():
                for file in files:
                    artifact.add_file(str(file))
            self.run.log_artifact(artifact, aliases=["best"])


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """W&B keeps a copy of an artifact until it is uploaded, by default in the home folder."""
    is_chosen = STAGING in os.environ
    os.environ.setdefault(STAGING, str(folder))
    try:
        yield
    finally:
        if not is_chosen:
            del os.environ[STAGING]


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
