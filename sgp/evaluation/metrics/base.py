"""What the evaluator asks of a metric."""

from abc import ABC, abstractmethod

from sgp.evaluation.matching import Matcher
from sgp.graph import Graphs, Task


class Metric(ABC):
    """Accumulates over one split. Batches come in any order, each image at most once, and some images never."""

    def __init__(self, truth: Graphs, task: Task, train: Graphs | None) -> None:
        self.truth, self.task, self.train = truth, task, train

    @staticmethod
    @abstractmethod
    def names(task: Task, source: str) -> list[str]:
        """The keys of `result` in a task, on data from a `source` (the value of `data=`). Empty to take no part."""

    @abstractmethod
    def add(self, batch: Matcher) -> None: ...

    @abstractmethod
    def result(self) -> dict[str, float]:
        """In percent. A value that cannot be computed on this split is left out."""
