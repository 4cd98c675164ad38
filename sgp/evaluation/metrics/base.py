"""What the evaluator asks of a metric."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.matching import Matcher
from sgp.graph import Graphs, Task


@dataclass(frozen=True, eq=False)
class Benchmark:
    """What predictions are measured against."""

    truth: Graphs
    task: Task
    train: Graphs | None  # decides what is zero-shot, and what is rare
    listed_predicates: Sequence[int] | None  # those that mR averages over, if not the whole vocabulary
    calibration: Calibration | None = None  # makes the final graphs; None where they are not scored


class Metric(ABC):
    """Accumulates over one split. Batches come in any order, each image at most once, and some images never."""

    needs_relations = True  # so it takes no part on a split that has boxes only
    needs_calibration = False  # so it takes no part in the validation of an epoch

    def __init__(self, benchmark: Benchmark) -> None:
        self.benchmark, self.truth = benchmark, benchmark.truth

    @staticmethod
    @abstractmethod
    def names(task: Task, source: str) -> list[str]:
        """The keys of `result` in a task, on data from a `source` (the value of `data=`). Empty to take no part."""

    @abstractmethod
    def add(self, batch: Matcher) -> None: ...

    @abstractmethod
    def result(self) -> dict[str, float]:
        """In percent. A value that cannot be computed on this split is left out."""
