"""`sgp eval`: score a run or a prediction file."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from sgp.api.config import Config
from sgp.api.shared import import_modules, open_store, store_of
from sgp.data.external.box_files import BoxFile
from sgp.data.external.input_settings import InputSettings
from sgp.data.provenance import images_digest
from sgp.data.store import Store
from sgp.data.vocabularies import in_vocabulary
from sgp.errors import SgpError
from sgp.evaluation.destination import check_destination, evaluation_folder
from sgp.evaluation.diagnostics import BatchPrediction, of_graphs
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.examples import ExampleSettings
from sgp.evaluation.final_graph import AS_GIVEN
from sgp.evaluation.metrics.f1 import FINAL_METRICS
from sgp.evaluation.predictions import read_predictions
from sgp.evaluation.saved import ANNOTATED_BOXES, Protocol, Source, TaskEvaluation
from sgp.files import read_json
from sgp.graph import Ints, Task
from sgp.models.detectors.selection import DetectorSettings
from sgp.progress import tqdm
from sgp.reporting.evaluation_writer import EvaluationWriter
from sgp.runs.own_words import Names, in_own_words, takes_labels
from sgp.runs.run import Run, is_run, new_run_path, newest_finished_run
from sgp.runs.run_evaluator import EvalContext, RunEvaluator, evaluations_to_compare
from sgp.runs.runtime import Runtime
from sgp.settings import Debias, MinScore, UserPath, typed
from sgp.training.logger import Logger, LoggerSettings

log = logging.getLogger(__name__)

NOT_STATED = "not stated"
OF_STORE = ["store"]  # as labels= or predicates=


@dataclass(frozen=True)
class EvalConfig:
    checkpoint: UserPath | None
    predictions: UserPath | None
    task: Task | None
    boxes: UserPath | None
    input: InputSettings
    labels: Names | None
    predicates: Names | None
    detector: DetectorSettings
    split: Literal["train", "val", "test"]
    run_dir: UserPath | None
    compare: UserPath | None
    debias: Debias
    tde: bool
    min_score: MinScore | None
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


def evaluate(config: Config, *, calibrate: bool = True) -> WrittenEvaluation | None:
    """Under torchrun, only process 0 has a result. With `calibrate`, val gives a run the thresholds that it lacks."""
    settings: EvalConfig = typed(EvalConfig, config, "")
    if (path := settings.predictions) and (not path.exists() or path.is_dir()):
        raise SgpError(f"predictions={path} is not a file")
    import_modules(config)
    runtime = Runtime.configured(config["trainer"])
    with ExitStack() as claims:
        if settings.predictions:
            return _score_file(settings.predictions, settings, config, runtime, claims)
        return _score_run(settings, config, runtime, claims, calibrate=calibrate)


def _score_run(
    settings: EvalConfig, config: Config, runtime: Runtime, claims: ExitStack, *, calibrate: bool
) -> WrittenEvaluation | None:
    if settings.boxes and settings.task != Task.SGDET:
        raise SgpError("boxes= needs task=sgdet: the other tasks are scored on the annotated boxes")
    if settings.checkpoint:
        run = Run.open(settings.checkpoint)
    else:
        wanted: Path | None = typed(Path | None, config["data"]["store"], "data.store")
        run = runtime.on_main(lambda: newest_finished_run(wanted))
        log.info("No checkpoint= was given, so the newest finished run is scored: %s", run.path)
    run, store = run.with_backbone(config["backbone"]["source"]), store_of(run, config["data"])
    run, store = _in_same_words(run, store, settings)
    context = replace(
        _context(store, settings, config, runtime), other_images=_other_images(run, store, settings, config)
    )
    tasks = [settings.task] if settings.task else run.tasks
    evaluator = RunEvaluator(run, context, tasks)
    if settings.run_dir and is_run(settings.run_dir) and settings.run_dir.resolve() != evaluator.home.resolve():
        raise SgpError(
            f"run_dir={settings.run_dir} is a run, and keeps only its own plain test metrics: choose another"
        )
    writer = _writer(context, settings, tasks, settings.run_dir or evaluator.home, claims)
    others = evaluations_to_compare(settings.compare, context, tasks, settings.seed) if settings.compare else {}
    if calibrate:
        evaluator.calibrate_if_needed(tasks)
    with_baseline = evaluator.net.refiner is not None and not settings.compare and not settings.tde
    for task in tasks:
        predictions = evaluator.predictions(task, detailed=settings.report, with_baseline=with_baseline)
        if not runtime.is_main:
            deque(predictions, maxlen=0)
        elif with_baseline:  # a refiner is compared with its own baseline, in the same pass
            of_baseline = Evaluator.of(store, settings.split, task)
            writer.score(task, evaluator.source(task), _feeding(of_baseline, predictions), evaluator.calibration(task))
            source = evaluator.baseline_source(task)
            others[task] = TaskEvaluation.of(of_baseline.result(), context.protocol, source, settings.seed)
        else:
            writer.score(task, evaluator.source(task), predictions, evaluator.calibration(task))
    if not runtime.is_main:
        return None
    writer.compare(others)
    tables = writer.write(evaluator.diagnostics() if settings.report else {})
    return _finish(writer, tables, settings.logger, run.group, config | {"checkpoint": str(run.path)})


def _in_same_words(run: Run, store: Store, settings: EvalConfig) -> tuple[Run, Store]:
    """The run in the words that are asked for, and the store in the run's."""
    labels = store.vocabulary.labels if settings.labels == OF_STORE else settings.labels
    predicates = store.vocabulary.predicates[1:] if settings.predicates == OF_STORE else settings.predicates
    run = in_own_words(run, labels, predicates, annotated=store.vocabulary.predicates)
    store.split(settings.split)  # if it is missing, other words would not help
    try:
        return run, in_vocabulary(store, run.vocabulary, settings.split, drop_unknown=settings.input.drop_unknown)
    except SgpError as error:
        if not takes_labels(run):
            raise
        raise SgpError(f"{error}; labels=store predicates=store gives the run the store's words") from error


def _feeding(
    of_baseline: Evaluator, predictions: Iterable[tuple[Ints, BatchPrediction]]
) -> Iterator[tuple[Ints, BatchPrediction]]:
    for images, prediction in predictions:
        assert prediction.baseline is not None
        of_baseline.add(images, prediction.baseline)
        yield images, prediction


def _other_images(run: Run, store: Store, settings: EvalConfig, config: Config) -> str | None:
    """The identity of the split's images, unless they are those that the run would be scored on anyway."""
    is_own = store.path.resolve() == run.store_path
    is_twin = not is_own and store.fingerprint == run.record.store_fingerprint and run.store_path.exists()
    if config["data"]["images"] is None and not is_twin:
        return None
    usual = store_of(run, config["data"] | {"images": None, "store": None if is_own or is_twin else store.path})
    found = images_digest(store, settings.split)
    return None if found == images_digest(usual, settings.split) else found


def _score_file(
    path: Path, settings: EvalConfig, config: Config, runtime: Runtime, claims: ExitStack
) -> WrittenEvaluation | None:
    for key in ("checkpoint", "boxes", "debias", "tde", "export", "labels", "predicates"):
        if getattr(settings, key):
            raise SgpError(f"{key}= does not go with predictions=, which scores a file as it is")
    if not (task := settings.task):
        raise SgpError(f"predictions= needs task=; the choices are: {', '.join(Task)}")
    if settings.run_dir and is_run(settings.run_dir):
        raise SgpError(
            f"run_dir={settings.run_dir} is a run, and keeps only its own plain test metrics: choose another"
        )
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
    writer.score(task, source, of_graphs(graphs), AS_GIVEN.with_min_score(settings.min_score))
    writer.compare(others)
    return _finish(writer, writer.write({}), settings.logger, path.stem, config)


def _context(store: Store, settings: EvalConfig, config: Config, runtime: Runtime) -> EvalContext:
    batch_size: int = typed(PositiveInt, config["trainer"]["batch_size"], "trainer.batch_size")
    protocol = Protocol.of(store, settings.split, settings.debias, tde=settings.tde, min_score=settings.min_score)
    boxes = BoxFile(settings.boxes, settings.input) if settings.boxes else None
    own_words = bool(settings.labels or settings.predicates)
    return EvalContext(store, protocol, runtime, batch_size, settings.detector, boxes, own_words=own_words)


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
            prefix, summary = f"{writer.protocol.split}/{task}", evaluation.summary
            values = summary.metrics | (vars(summary.final) if summary.final else {})
            for name, (low, high) in summary.intervals.items():
                values |= {f"{name}_low": low, f"{name}_high": high} if name in FINAL_METRICS else {}
            values |= {f"errors/{name}": of.missed + of.false for name, of in summary.causes.items()}
            logger.values({f"{prefix}/{name}": value for name, value in values.items() if value is not None})
            table = [
                [name, value, *summary.intervals.get(name, (None, None))] for name, value in summary.metrics.items()
            ]
            logger.table(f"{prefix}/table", ["metric", "percent", "low", "high"], table)
            classes = {"predicate": evaluation.by_predicate(writer.store.vocabulary), "label": summary.per_label}
            for kind, rows in ((kind, rows) for kind, rows in classes.items() if rows):
                columns = [kind, *next(iter(rows.values()))]
                logger.table(f"{prefix}/per_{kind}", columns, [[name, *row.values()] for name, row in rows.items()])
            logger.figures(f"{prefix}/examples", list(writer.examples[task].values()))
    files = ["metrics.json", "errors.csv", "tables.md", "tables.tex", *["report.html"] * writer.report]
    files += [f"{task}.jsonl" for task in writer.records if writer.export]
    return WrittenEvaluation(writer.out, files, tables, config["checkpoint"])
