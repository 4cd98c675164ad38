"""What an evaluation may replace in its directory, and what it must remove."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from sgp.errors import SgpError
from sgp.evaluation.saved import METRICS_FILE, Protocol, TaskEvaluation, load_evaluations, recalls_name
from sgp.graph import Task
from sgp.output_folder import OutputFolder

REPORT, TABLES, ERRORS = "report.html", "tables", "errors.csv"
ALWAYS_WRITTEN = (METRICS_FILE, f"{TABLES}.md", f"{TABLES}.tex", *map(recalls_name, Task))


def export_name(task: Task) -> str:
    return f"{task}.jsonl"


def evaluation_folder(directory: Path) -> OutputFolder:
    return OutputFolder(directory, ".evaluation-files.json", _unlisted)


def check_destination(
    directory: Path,
    protocol: Protocol,
    *,
    report: bool = False,
    exports: Iterable[Task] = (),
    inputs: Iterable[Path | None] = (),
) -> None:
    """Refuse an evaluation that would replace test metrics by others, a file of the user's, or one of its `inputs`."""
    for evaluation in load_evaluations(directory).values():
        if evaluation.summary.protocol.split == "test" != protocol.split:
            raise SgpError(f"{directory} holds test metrics: give split={protocol.split} another run_dir")
    folder = evaluation_folder(directory)
    names = [*ALWAYS_WRITTEN, ERRORS, *([REPORT] if report else []), *map(export_name, exports)]
    for path in (path.resolve() for path in inputs if path):
        if path.parent == directory.resolve() and (path.name in names or folder.wrote(path.name)):
            raise SgpError(
                f"{path} is read by this evaluation, which would replace or remove it: choose another run_dir"
            )
    folder.check(names)


def stale_files(before: Mapping[Task, TaskEvaluation], after: Mapping[Task, TaskEvaluation]) -> list[str]:
    """The files that no longer describe the directory's metrics, unless they are written again."""
    outdated = [task for task in Task if not (task in before and task in after and before[task].same_as(after[task]))]
    return [REPORT, *map(recalls_name, Task), *map(export_name, outdated)]


def _unlisted(directory: Path) -> list[str]:
    """An export is never among them: nothing tells it from a prediction file of the user's."""
    return [*ALWAYS_WRITTEN, REPORT] if load_evaluations(directory) else []
