"""A row of a results table: one method's evaluations over its seeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

import numpy as np

from sgp.errors import SgpError
from sgp.evaluation.recalls import Difference, Recalls, differences
from sgp.evaluation.saved import Protocol, Source, TaskEvaluation, load_evaluations
from sgp.graph import Task

MODEL_NAMES = {
    "baseline": "Baseline",
    "frequency": "FREQ",
    "crf": "CRF",
    "topics": "Topic model",
    "gpi_no_attention": "GPI, no attention",
    "gpi_neighbor_attention": "GPI, neighbor attention",
    "gpi_linguistic": "GPI, linguistic",
    "gpi_plus": "GPI+",
    "lu": "Lu et al.",
    "pixel2graph": "Pixel2Graph",
    "imp": "IMP",
    "graph_rcnn": "Graph R-CNN",
    "motifs": "Neural Motifs",
    "transformer": "Transformer",
    "vctree": "VCTree",
    "penet": "PE-Net",
}


def split_row(row: str) -> tuple[str, list[str]]:
    """A row's name and its own overrides, as in "baseline loss=focal". Any other text is all name."""
    name, *overrides = row.split() if re.fullmatch(r"\w+( +\+?[\w.]+=\S+)+", row) else [row]
    return name, overrides


def row_key(method: str, debias: float) -> str:
    """The name under which one method can be in a table at several values of `debias`."""
    return f"{method}, debias={debias:g}" if debias else method


@dataclass(frozen=True, eq=False)
class Row:
    key: str
    seeds: Mapping[Task, Sequence[TaskEvaluation]]  # only the tasks that every seed has; at least one

    @classmethod
    def load(cls, key: str, directories: Sequence[Path]) -> Self:
        runs = [load_evaluations(directory) for directory in directories]
        if lacking := [directory for directory, run in zip(directories, runs, strict=True) if not run]:
            raise SgpError(f"{lacking[0]} holds no evaluation")
        seeds = {task: [run[task] for run in runs] for task in Task if runs and all(task in run for run in runs)}
        if not seeds:
            raise SgpError(f"the seeds of {key} have no task in common")
        row = cls(key, seeds)
        if any(each.summary.protocol != row.protocol for evaluations in seeds.values() for each in evaluations):
            raise SgpError(f"the seeds of {key} differ in split, truth or debias")
        return row

    @property
    def protocol(self) -> Protocol:
        return next(iter(self.seeds.values()))[0].summary.protocol

    @property
    def method(self) -> str:
        """As a paper names it, without `debias`."""
        name, overrides = split_row(self.key.removesuffix(row_key("", self.protocol.debias)))
        return ", ".join([MODEL_NAMES.get(name, name), *overrides])

    @property
    def sources(self) -> list[Source]:
        return [each.summary.source for evaluations in self.seeds.values() for each in evaluations]

    @property
    def backbone(self) -> str:
        return ", ".join(sorted({source.backbone for source in self.sources}))

    @property
    def num_seeds(self) -> int:
        return len(next(iter(self.seeds.values())))

    @property
    def seeds_at_start(self) -> int:
        """How many never beat their start."""
        return sum(each.summary.source.never_beat_start for each in next(iter(self.seeds.values())))

    @property
    def parameters(self) -> float | None:
        return _mean([source.parameters for source in self.sources])

    @property
    def training_seconds(self) -> float | None:
        return _mean([source.training_seconds for source in self.sources])

    def only(self, tasks: Sequence[Task]) -> Self:
        if not (seeds := {task: self.seeds[task] for task in tasks if task in self.seeds}):
            raise SgpError(f"{self.key} was not evaluated in {' or '.join(tasks)}; it has: {', '.join(self.seeds)}")
        return replace(self, seeds=seeds)

    def values(self, task: Task, metric: str) -> list[float]:
        """One for each seed; empty unless all of them have the metric."""
        metrics = [each.summary.metrics for each in self.seeds.get(task, [])]
        return [each[metric] for each in metrics] if all(metric in each for each in metrics) else []

    def minus(self, other: "Row") -> dict[Task, dict[str, Difference]]:
        ours, theirs = self._pooled(), other._pooled()
        return {task: differences(ours[task], theirs[task], seed=0) for task in ours if task in theirs}

    def to_json(self, gaps: Mapping[Task, Mapping[str, Difference]]) -> dict[str, Any]:
        """Every metric, not only the table's."""
        content: dict[str, Any] = {
            "backbone": self.backbone,
            "debias": self.protocol.debias,
            "parameters": None if self.parameters is None else round(self.parameters),
            "training_seconds": self.training_seconds,
            "pretraining": " ".join(dict.fromkeys(s.pretraining for s in self.sources if s.pretraining)),
            "may_have_seen_test": any(source.may_have_seen_test for source in self.sources),
            "never_beat_start": self.seeds_at_start > 0,
            "warnings": list(dict.fromkeys(warning for source in self.sources for warning in source.warnings)),
        }
        for task, evaluations in self.seeds.items():
            content[task] = {
                name: {
                    "mean": fmean(values),
                    "std": stdev(values) if len(values) > 1 else None,
                    "seeds": values,
                    "minus_baseline": asdict(gap) if (gap := gaps.get(task, {}).get(name)) else None,
                }
                for name in evaluations[0].summary.metrics
                if (values := self.values(task, name))
            }
        return content

    def _pooled(self) -> dict[Task, Recalls]:
        """The recalls of all seeds as one. A split that has boxes only has none."""
        found = {task: [each.recalls for each in seeds if each.recalls] for task, seeds in self.seeds.items()}
        return {task: replace(of[0], ranks=np.vstack([each.ranks for each in of])) for task, of in found.items() if of}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
