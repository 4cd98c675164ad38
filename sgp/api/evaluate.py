"""`sgp eval`: score a run or a prediction file."""

import logging
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from sgp.api.config import Config
from sgp.api.shared import import_modules, open_store, store_of
from sgp.data.external.box_files import BoxFile
from sgp.data.external.input_settings import InputSettings
from sgp.data.store import Store
from sgp.data.vocabularies import in_vocabulary
from sgp.errors import SgpError
from sgp.evaluation.destination import check_destination, evaluation_folder
from sgp.evaluation.diagnostics import of_graphs
from sgp.evaluation.examples import ExampleSettings
from sgp.evaluation.predictions import read_predictions
from sgp.evaluation.saved import ANNOTATED_BOXES, Protocol, Source, per_predicate
from sgp.files import read_json
from sgp.graph import Task
from sgp.models.detectors.proposals import DetectorSettings
from sgp.progress import tqdm
from sgp.reporting.evaluation_writer import EvaluationWriter
from sgp.runs.run import Run, new_run_path, newest_finished_run
from sgp.runs.run_evaluator import EvalContext, RunEvaluator, evaluations_to_compare
from sgp.runs.runtime import Runtime
from sgp.settings import Debias, UserPath, typed
from sgp.training.logger import Logger, LoggerSettings

log = logging.getLogger(__name__)

NOT_STATED = "not stated"


@dataclass(frozen=True)
class EvalConfig:
    checkpoint: UserPath | None
    predictions: UserPath | None
    task: Task | None
    boxes: UserPath | None
    input: InputSettings
    detector: DetectorSettings
    split: Literal["train", "val", "test"]
    run_dir: UserPath | None
    compare: UserPath | None
    debias: Debias
    tde: bool
    export: bool
    report: bool
    examples: ExampleSettings
    seed: NonNegativeInt
    logger: LoggerSettings


@dataclass(frozen=True)
class WrittenEvaluation:
    folder: Path
    files: list[str]
    tables: str
    checkpoint: str | None  # None for a prediction file

    @property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.folder / "metrics.json")


def evaluate(config: Config) -> WrittenEvaluation | None:
    """Under torchrun, only process 0 has a result."""
    settings: EvalConfig = typed(EvalConfig, config, "")
    if (path := settings.predictions) and (not path.exists() or path.is_dir()):
        raise SgpError(f"predictions={path} is not a file")
    import_modules(config)
    runtime = Runtime.configured(config["trainer"])
    with ExitStack() as claims:
        if settings.predictions:
            return _score_file(settings.predictions, settings, config, runtime, claims)
        return _score_run(settings, config, runtime, claims)


def _score_run(settings: EvalConfig, config: Config, runtime: Runtime, claims: ExitStack) -> WrittenEvaluation | None:
    if settings.boxes and settings.task != Task.SGDET:
        raise SgpError("boxes= needs task=sgdet: the other tasks are scored on the annotated boxes")
    if settings.checkpoint:
        run = Run.open(settings.checkpoint)
    else:
        wanted: Path | None = typed(Path | None, config["data"]["store"], "data.store")
        run = runtime.on_main(lambda: newest_finished_run(wanted))
        log.info("No checkpoint= was given, so the newest finished run is scored: %s", run.path)
    run, store = run.with_backbone(config["backbone"]["source"]), store_of(run, config["data"])
    store = in_vocabulary(store, run.vocabulary, settings.split, drop_unknown=settings.input.drop_unknown)
    context = _context(store, settings, config, runtime)
    tasks = [settings.task] if settings.task else run.tasks
    evaluator = RunEvaluator(run, context, tasks)
    writer = _writer(context, settings, tasks, settings.run_dir or evaluator.home, claims)
    others = evaluations_to_compare(settings.compare, context, tasks, settings.seed) if settings.compare else {}
    for task in tasks:
        predictions = evaluator.predictions(task, detailed=settings.report)
        if runtime.is_main:
            writer.score(task, evaluator.source(task), predictions)
        else:
            deque(predictions, maxlen=0)
    if not runtime.is_main:
        return None
    writer.compare(others)
    tables = writer.write(evaluator.diagnostics() if settings.report else {})
    return _finish(writer, tables, settings.logger, run.group, config | {"checkpoint": str(run.path)})


def _score_file(
    path: Path, settings: EvalConfig, config: Config, runtime: Runtime, claims: ExitStack
) -> WrittenEvaluation | None:
    for key in ("checkpoint", "boxes", "debias", "tde", "export"):
        if getattr(settings, key):
            raise SgpError(f"{key}= does not go with predictions=, which scores a file as it is")
    if not (task := settings.task):
        raise SgpError(f"predictions= needs task=; the choices are: {', '.join(Task)}")
    context = _context(open_store(config["data"]), settings, config, runtime)
    writer = _writer(context, settings, [task], settings.run_dir or new_run_path("eval"), claims)
    others = evaluations_to_compare(settings.compare, context, [task], settings.seed) if settings.compare else {}
    if not runtime.is_main:
        return None
    truth = context.store.split(settings.split)
    graphs = tqdm(
        read_predictions(path, truth, task, settings.input), task, len(truth), leave=False, unit="image", delay=1
    )
    source = Source(path.name, NOT_STATED, "the file's own" if task == Task.SGDET else ANNOTATED_BOXES)
    writer.score(task, source, of_graphs(graphs))
    writer.compare(others)
    return _finish(writer, writer.write({}), settings.logger, path.stem, config)


def _context(store: Store, settings: EvalConfig, config: Config, runtime: Runtime) -> EvalContext:
    batch_size: int = typed(PositiveInt, config["trainer"]["batch_size"], "trainer.batch_size")
    protocol = Protocol.of(store, settings.split, settings.debias, tde=settings.tde)
    boxes = BoxFile(settings.boxes, settings.input) if settings.boxes else None
    return EvalContext(store, protocol, runtime, batch_size, settings.detector, boxes)


def _writer(
    context: EvalContext, settings: EvalConfig, tasks: Sequence[Task], out: Path, claims: ExitStack
) -> EvaluationWriter:
    exports, inputs = tasks if settings.export else [], [settings.predictions, settings.boxes]
    context.runtime.on_main(lambda: claims.enter_context(evaluation_folder(out).claim()))
    context.runtime.on_main(
        lambda: check_destination(out, context.protocol, report=settings.report, exports=exports, inputs=inputs)
    )
    return EvaluationWriter(
        context.store,
        context.protocol,
        out,
        seed=settings.seed,
        export=settings.export,
        report=settings.report,
        examples=settings.examples,
    )


def _finish(
    writer: EvaluationWriter, tables: str, settings: LoggerSettings, group: str, config: Config
) -> WrittenEvaluation:
    """Give W&B a copy, under names that begin SPLIT/TASK/."""
    config = config | {"run_dir": str(writer.out), "protocol": vars(writer.protocol)}
    with Logger.start(settings, writer.out, job="eval", group=group, config=config) as logger:
        for task, evaluation in writer.records.items() if logger else ():
            prefix = f"{writer.protocol.split}/{task}"
            logger.values({f"{prefix}/{name}": value for name, value in evaluation.summary.metrics.items()})
            if evaluation.recalls:
                rows = per_predicate(evaluation.recalls, writer.store.vocabulary)
                columns = ["predicate", *next(iter(rows.values()))]
                logger.table(f"{prefix}/per_predicate", columns, [[name, *row.values()] for name, row in rows.items()])
            logger.figures(f"{prefix}/examples", list(writer.examples[task].values()))
    files = ["metrics.json", "tables.md", "tables.tex", *["report.html"] * writer.report]
    files += [f"{task}.jsonl" for task in writer.records if writer.export]
    return WrittenEvaluation(writer.out, files, tables, config["checkpoint"])
