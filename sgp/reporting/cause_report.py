"""The report's opening: what mending each cause of error would gain, and what to do next."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from sgp.evaluation.causes import Cause, CauseSummary
from sgp.evaluation.saved import TaskSummary


class Words(NamedTuple):
    meaning: str
    weakness: str
    step: str  # {} is the label or predicate that is at fault most often


WORDS = {
    Cause.NO_BOX: Words(
        "An object was not found, or a box has no object in it.",
        "finding the objects",
        "label more images that have {}, and raise backbone.size if those objects are small",
    ),
    Cause.MISPLACED_BOX: Words(
        "A box has the right label, but an IoU under 0.5.",
        "placing its boxes",
        "check that {} is boxed in one way throughout, then train the detector longer or at a higher backbone.size",
    ),
    Cause.WRONG_LABEL: Words(
        "A box is right, and its label is not.",
        "labelling the boxes",
        "label more images that have {}, or try a stronger backbone",
    ),
    Cause.DUPLICATE: Words(
        "One object has two nodes, or two objects have one.",
        "giving each object one node",
        "look at the worst images for {}, and lower detector.overlap if its boxes come twice",
    ),
    Cause.WRONG_PREDICATE: Words(
        "The right two objects are joined, by another predicate.",
        "choosing the predicate",
        "check that annotators use {} in one way, and label more images that have it",
    ),
    Cause.WRONG_DIRECTION: Words(
        "Subject and object are swapped.",
        "telling subject from object",
        "check the direction of {} in the annotations with sgp review, and label more images that have it",
    ),
    Cause.LOW_SCORE: Words(
        "Both objects were found, but their edge's score is under min_score.",
        "low scores for true edges, which it therefore misses",
        "look at its worst images, and label more like them. If a missed edge costs you more than a false one, "
        "give sgp predict a lower min_score",
    ),
    Cause.UNRELATED_PAIR: Words(
        "Both objects are right, and no annotation joins them.",
        "joining objects that are not related",
        "check with sgp review whether the annotations lack {}, and label more images that have it",
    ),
}
NO_THRESHOLD = "give min_score=, since every relation was taken as an edge"


class Row(NamedTuple):
    cause: Cause
    summary: CauseSummary
    gain: float


@dataclass(frozen=True)
class Diagnosis:
    metric: str  # "F1"; or "recall", where a false edge may only lack its annotation
    value: float
    rows: list[Row]  # of the causes that occur, the greatest gain first
    step: str

    @classmethod
    def of(cls, summary: TaskSummary) -> Self | None:
        if not (summary.causes and summary.final):
            return None
        metric = "recall" if summary.protocol.incomplete else "F1"
        found = [(cause, summary.causes[cause.text]) for cause in Cause]
        rows = [Row(c, of, of.F1_gain if metric == "F1" else of.recall_gain) for c, of in found if of.missed + of.false]
        rows.sort(key=lambda row: -row.gain)
        step = ""
        if rows and rows[0].gain:
            cause, worst, _ = rows[0]
            step = WORDS[cause].step.format(f"“{next(iter(worst.commonest))}”")
            step = NO_THRESHOLD if cause == Cause.UNRELATED_PAIR and not summary.final.min_score else step
        return cls(metric, summary.metrics[metric], rows, step)

    @property
    def share_of_boxes(self) -> float:
        """Of the errors that count for the metric."""
        errors = [(cause, of.missed + of.false * (self.metric == "F1")) for cause, of, _ in self.rows]
        return sum(count for cause, count in errors if cause.of_boxes) / sum(count for _, count in errors)
