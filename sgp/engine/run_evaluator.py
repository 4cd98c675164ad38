"""A trained run on one split of a store: what the evaluator is given, and where its figures are kept."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from sgp.batch import Batch, Scores
from sgp.data.loader import Loader
from sgp.data.store import Store
from sgp.detection.pretrained import DetectorSettings
from sgp.engine.features import check_vocabulary, open_split
from sgp.engine.runs import RECORD, Run
from sgp.engine.runtime import Runtime
from sgp.engine.scoring import map_scores
from sgp.errors import SgpError
from sgp.evaluation.diagnostics import BatchPrediction, observe, of_graphs
from sgp.evaluation.evaluator import evaluate
from sgp.evaluation.ranking import debias, rank
from sgp.evaluation.saved import ANNOTATED_BOXES, Protocol, Source, TaskEvaluation, load_evaluations
from sgp.files import digest, digest_tensors
from sgp.graph import Floats, Ints, Task
from sgp.inference.sgdet import predict_split
from sgp.models.base import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvalContext:
    """All that is the same for two runs that are compared."""

    store: Store
    protocol: Protocol
    runtime: Runtime
    batch_size: int
    detector: DetectorSettings
    boxes: Path | None  # for SGDet, in place of the detector's

    def box_source(self, task: Task) -> str:
        """As tables name it."""
        if task != Task.SGDET:
            return ANNOTATED_BOXES
        if self.boxes:
            return f"the file {self.boxes.name}"
        settings = {key: value for key, value in asdict(self.detector).items() if value is not None}
        return f"{settings.pop('source')} ({', '.join(f'{key}={value}' for key, value in settings.items())})"

    def can_score(self, run: Run, task: Task) -> bool:
        """A run without pixels cannot name a box, but a file of boxes may bring the names."""
        return task in run.tasks or (task == Task.SGDET and (Task.SGCLS in run.tasks or self.boxes is not None))


class RunEvaluator:
    """Under torchrun, every process makes one and runs each of its iterators to the end; only process 0's yield."""

    def __init__(self, run: Run, setup: EvalContext, tasks: Sequence[Task]) -> None:
        if beyond := [task for task in tasks if not setup.can_score(run, task)]:
            raise SgpError(f"{run.path} was trained with backbone=none, so it gives predcls only, and not {beyond[0]}")
        self.run, self.setup = run, setup
        self.model: Model = run.load_model(setup.runtime.device)
        check_vocabulary(self.model, setup.store)
        if not run.record.finished and setup.runtime.is_main:
            log.warning("%s has not finished training; its best checkpoint so far is scored", run.path)
        elif run.record.best_epoch == 0 and self.model.trainable and setup.runtime.is_main:
            log.warning("No epoch of %s did better on val than its start, so its start is what is scored", run.path)

    @property
    def home(self) -> Path:
        """The run's directory for plain test figures on its own data, and a folder in it for any others."""
        store, protocol = self.setup.store, self.setup.protocol
        parts = [protocol.split]
        if store.fingerprint != self.run.record.store_fingerprint:
            parts.append(store.path.stem)
        if protocol.debias:
            parts.append(f"debias-{protocol.debias:g}")
        return self.run.path if parts == ["test"] else self.run.path / "-".join(["eval", *parts])

    def source(self, task: Task) -> Source:
        return Source(self.run.model_name, self.run.backbone_name, self.setup.box_source(task), self._weights)

    def observations(self, task: Task, *, detailed: bool) -> Iterator[tuple[Ints, BatchPrediction]]:
        """With `detailed`, they hold what the report shows as well as the ranking."""
        model, setup, t = self.model, self.setup, self.setup.protocol.debias
        if task == Task.SGDET:
            store, split, runtime = setup.store, setup.protocol.split, setup.runtime
            return of_graphs(
                predict_split(
                    model, store, split, detector=setup.detector, boxes=setup.boxes, debias=t, runtime=runtime
                )
            )
        topics = getattr(model, "topics", None) if detailed and "topics" in model.insights() else None

        def look(batch: Batch, scores: Scores) -> BatchPrediction:
            if detailed:
                return observe(batch, scores, model.predicate_log_frequency, t, topics)
            return BatchPrediction(rank(batch, debias(scores, model.predicate_log_frequency, t)))

        return map_scores(model, self._loader, task, setup.batch_size, setup.runtime, look)

    def insights(self) -> dict[str, Floats]:
        return {name: matrix.detach().float().cpu().numpy() for name, matrix in self.model.insights().items()}

    @cached_property
    def _loader(self) -> Loader:
        return open_split(self.model, self.setup.store, self.setup.protocol.split, self.setup.runtime)

    @cached_property
    def _weights(self) -> str:
        """With the store's fingerprint, since other pictures under the same annotations give other figures."""
        return digest(digest_tensors(self.model.state_dict()), self.setup.store.fingerprint)


def records_to_compare(other: Path, setup: EvalContext, tasks: Sequence[Task], seed: int) -> dict[Task, TaskEvaluation]:
    """On process 0, the records of a run or of an evaluation's directory, for those of `tasks` that it has."""
    runtime, protocol = setup.runtime, setup.protocol
    if not runtime.on_main((other / RECORD).exists):
        return runtime.on_main(lambda: _kept(other, protocol, tasks))

    run = Run.open(other)
    tasks = [task for task in tasks if setup.can_score(run, task)] or tasks
    assessment = RunEvaluator(run, setup, tasks)
    kept = runtime.on_main(lambda: load_evaluations(assessment.home))
    records: dict[Task, TaskEvaluation] = {}
    for task in tasks:
        source, old = assessment.source(task), kept.get(task)
        # A record names its source of boxes, but that file or folder may have changed since.
        if old and task != Task.SGDET and (old.figures.protocol, old.figures.source) == (protocol, source):
            records[task] = old
            continue
        log.info("Scoring %s in %s for the comparison", other, task)
        rankings = ((images, seen.ranking) for images, seen in assessment.observations(task, detailed=False))
        if runtime.is_main:
            records[task] = TaskEvaluation.of(
                evaluate(setup.store, protocol.split, task, rankings), protocol, source, seed
            )
        else:
            deque(rankings, maxlen=0)
    return records


def _kept(directory: Path, protocol: Protocol, tasks: Sequence[Task]) -> dict[Task, TaskEvaluation]:
    if not (records := load_evaluations(directory)):
        raise SgpError(f"compare={directory} is neither a run nor an evaluation's directory")
    theirs = next(iter(records.values())).figures.protocol
    if not protocol.has_truth_of(theirs):
        raise SgpError(f"compare={directory} was scored on other annotations ({theirs}) than these ({protocol})")
    if not (shared := {task: records[task] for task in tasks if task in records}):
        raise SgpError(f"compare={directory} has no {' or '.join(tasks)} figures; it has: {', '.join(records)}")
    return shared
