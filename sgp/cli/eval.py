"""`sgp eval`: score a run or a prediction file."""

import logging
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import FiniteFloat, NonNegativeInt, PositiveInt
from tqdm import tqdm

from sgp.cli.launch import Config
from sgp.cli.shared import AnyPath, import_modules, open_store, store_of
from sgp.data.store import Store
from sgp.detection.pretrained import DetectorSettings
from sgp.engine.run_evaluator import EvalContext, RunEvaluator, records_to_compare
from sgp.engine.runs import Run, new_run_path, newest_finished_run
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import of_graphs
from sgp.evaluation.predictions import read_predictions
from sgp.evaluation.saved import ANNOTATED_BOXES, Protocol, Source, check_destination, per_predicate
from sgp.graph import Task
from sgp.reporting.evaluation_writer import EvaluationWriter
from sgp.settings import typed
from sgp.training.logger import Logger, LoggerSettings

log = logging.getLogger(__name__)

NOT_STATED = "not stated"


@dataclass(frozen=True)
class Settings:
    checkpoint: AnyPath | None
    predictions: AnyPath | None
    task: Task | None
    boxes: AnyPath | None
    detector: DetectorSettings
    split: Literal["train", "val", "test"]
    run_dir: AnyPath | None
    compare: AnyPath | None
    debias: FiniteFloat
    export: bool
    report: bool
    seed: NonNegativeInt
    logger: LoggerSettings


def run(config: Config) -> None:
    settings: Settings = typed(Settings, config, "")
    for key in ("predictions", "boxes"):
        if (path := getattr(settings, key)) and (not path.exists() or path.is_dir()):
            raise SgpError(f"{key}={path} is not a file")
    import_modules(config)
    runtime = Runtime.configured(config["trainer"])
    if settings.predictions:
        _score_file(settings.predictions, settings, config, runtime)
    else:
        _score_run(settings, config, runtime)


def _score_run(settings: Settings, config: Config, runtime: Runtime) -> None:
    if settings.boxes and settings.task != Task.SGDET:
        raise SgpError("boxes= needs task=sgdet: the other tasks are scored on the annotated boxes")
    if settings.checkpoint:
        trained = Run.open(settings.checkpoint)
    else:
        wanted: Path | None = typed(Path | None, config["data"]["store"], "data.store")
        trained = runtime.on_main(lambda: newest_finished_run(wanted))
        log.info("No checkpoint= was given, so the newest finished run is scored: %s", trained.path)
    setup = _setup(store_of(trained, config["data"]), settings, config, runtime)
    tasks = [settings.task] if settings.task else trained.tasks
    assessment = RunEvaluator(trained, setup, tasks)
    evaluation = _begin(setup, settings, settings.run_dir or assessment.home)
    others = records_to_compare(settings.compare, setup, tasks, settings.seed) if settings.compare else {}
    for task in tasks:
        observations = assessment.observations(task, detailed=settings.report)
        if runtime.is_main:
            evaluation.score(task, assessment.source(task), observations)
        else:
            deque(observations, maxlen=0)
    if runtime.is_main:
        evaluation.compare(others)
        print(evaluation.write(assessment.insights() if settings.report else {}))
        _announce(evaluation, settings.logger, trained.group, config | {"checkpoint": str(trained.path)})


def _score_file(path: Path, settings: Settings, config: Config, runtime: Runtime) -> None:
    for key in ("checkpoint", "boxes", "debias", "export"):
        if getattr(settings, key):
            raise SgpError(f"{key}= does not go with predictions=, which scores a file as it is")
    if not (task := settings.task):
        raise SgpError(f"predictions= needs task=; the choices are: {', '.join(Task)}")
    setup = _setup(open_store(config["data"]), settings, config, runtime)
    evaluation = _begin(setup, settings, settings.run_dir or new_run_path("eval"))
    others = records_to_compare(settings.compare, setup, [task], settings.seed) if settings.compare else {}
    if runtime.is_main:
        truth = setup.store.split(settings.split)
        graphs = tqdm(read_predictions(path, truth, task), task, len(truth), leave=False, unit="image", delay=1)
        source = Source(path.name, NOT_STATED, "the file's own" if task == Task.SGDET else ANNOTATED_BOXES)
        evaluation.score(task, source, of_graphs(graphs))
        evaluation.compare(others)
        print(evaluation.write({}))
        _announce(evaluation, settings.logger, path.stem, config)


def _setup(store: Store, settings: Settings, config: Config, runtime: Runtime) -> EvalContext:
    batch_size: int = typed(PositiveInt, config["trainer"]["batch_size"], "trainer.batch_size")
    protocol = Protocol.of(store, settings.split, settings.debias)
    return EvalContext(store, protocol, runtime, batch_size, settings.detector, settings.boxes)


def _begin(setup: EvalContext, settings: Settings, out: Path) -> EvaluationWriter:
    setup.runtime.on_main(lambda: check_destination(out, setup.protocol))
    return EvaluationWriter(
        setup.store, setup.protocol, out, seed=settings.seed, export=settings.export, report=settings.report
    )


def _announce(evaluation: EvaluationWriter, settings: LoggerSettings, group: str, config: Config) -> None:
    """Say where the files are, and give W&B a copy under names that begin SPLIT/TASK/."""
    names = ["metrics.json", "tables.md", "tables.tex", *(["report.html"] if evaluation.report else [])]
    names += [f"{task}.jsonl" for task in evaluation.records if evaluation.export]
    print(f"Wrote in {evaluation.out}: {', '.join(names)}")
    config = config | {"run_dir": str(evaluation.out), "protocol": vars(evaluation.protocol)}
    with Logger.start(settings, evaluation.out, job="eval", group=group, config=config) as logger:
        if not logger:
            return
        for task, record in evaluation.records.items():
            prefix = f"{evaluation.protocol.split}/{task}"
            logger.values({f"{prefix}/{name}": value for name, value in record.figures.metrics.items()})
            rows = per_predicate(record.recalls, evaluation.store.vocabulary)
            columns = ["predicate", *next(iter(rows.values()))]
            logger.table(f"{prefix}/per_predicate", columns, [[name, *row.values()] for name, row in rows.items()])
            logger.figures(f"{prefix}/examples", list(evaluation.examples[task].values()))
